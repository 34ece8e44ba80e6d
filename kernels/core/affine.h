// Host geometry in double precision.
#pragma once

#include <algorithm>
#include <array>

#include "base.h"

namespace hsg {

using Point = std::array<double, 3>;

inline double distance(const Point& a, const Point& b) { return std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]); }

// The top three rows of a 4x4 matrix.
struct Affine {
    double m[3][4] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}};

    static Affine from_rows(const double* rows) {
        Affine a;
        std::memcpy(a.m, rows, sizeof a.m);
        return a;
    }
    static Affine scaling(const Point& scale, const Point& shift = {}) {
        Affine a;
        for (int i = 0; i < 3; ++i) a.m[i][i] = scale[i], a.m[i][3] = shift[i];
        return a;
    }
    static Affine translation(const Point& shift) { return scaling({1, 1, 1}, shift); }

    void to_rows(double* rows) const {
        std::memcpy(rows, m, sizeof m);
        rows[12] = rows[13] = rows[14] = 0, rows[15] = 1;
    }
    Map single() const {
        auto column = [&](int j) { return Vec{float(m[0][j]), float(m[1][j]), float(m[2][j])}; };
        return {column(0), column(1), column(2), column(3)};
    }
    Point operator()(const Point& p) const {
        Point q;
        for (int i = 0; i < 3; ++i) q[i] = m[i][0] * p[0] + m[i][1] * p[1] + m[i][2] * p[2] + m[i][3];
        return q;
    }
    Affine operator*(const Affine& b) const {
        Affine c;
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 4; ++j)
                c.m[i][j] = m[i][0] * b.m[0][j] + m[i][1] * b.m[1][j] + m[i][2] * b.m[2][j] + (j == 3 ? m[i][3] : 0);
        return c;
    }
    // The map p -> this(p) - b(p).
    Affine operator-(const Affine& b) const {
        Affine c;
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 4; ++j) c.m[i][j] = m[i][j] - b.m[i][j];
        return c;
    }
    double spacing(int axis) const { return std::hypot(m[0][axis], m[1][axis], m[2][axis]); }
    double cofactor(int i, int j) const {
        const int a = (i + 1) % 3, b = (i + 2) % 3, c = (j + 1) % 3, d = (j + 2) % 3;
        return m[a][c] * m[b][d] - m[a][d] * m[b][c];
    }
    double determinant() const {
        return m[0][0] * cofactor(0, 0) + m[0][1] * cofactor(0, 1) + m[0][2] * cofactor(0, 2);
    }
    Affine inverse() const {
        Affine a;
        const double det = determinant();
        for (int i = 0; i < 3; ++i) {
            for (int j = 0; j < 3; ++j) a.m[i][j] = cofactor(j, i) / det;
            a.m[i][3] = -(a.m[i][0] * m[0][3] + a.m[i][1] * m[1][3] + a.m[i][2] * m[2][3]);
        }
        return a;
    }
};

// The model's arrays are C-ordered, so their last axis is our x.
inline Affine reversed_axes() {
    Affine a = Affine::scaling({0, 1, 0});
    a.m[0][2] = a.m[2][0] = 1;
    return a;
}

// The matrix exponential of a generator, whose fourth row is zero. Its determinant is positive: it never mirrors.
inline Affine exponential(const double (&generator)[3][4]) {
    constexpr int kSquarings = 6, kOrder = 6;
    Affine result;
    for (int n = kOrder; n >= 1; --n) {
        Affine term;
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 4; ++j) term.m[i][j] = generator[i][j] / (n << kSquarings);
        result = term * result;
        for (int i = 0; i < 3; ++i) result.m[i][i] += 1;
    }
    for (int n = 0; n < kSquarings; ++n) result = result * result;
    return result;
}

// The angle of the rotation nearest to the map's linear part.
inline double rotation_degrees(Affine a) {
    for (int n = 0; n < 40; ++n) {
        const Affine inverse = a.inverse();
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 3; ++j) a.m[i][j] = (a.m[i][j] + inverse.m[j][i]) / 2;
    }
    return std::acos(clamp((a.m[0][0] + a.m[1][1] + a.m[2][2] - 1) / 2, -1.0, 1.0)) * 180 / M_PI;
}

// The singular values of the linear part, smallest first.
inline Point stretches(const Affine& a) {
    Affine b;
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j) b.m[i][j] = a.m[0][i] * a.m[0][j] + a.m[1][i] * a.m[1][j] + a.m[2][i] * a.m[2][j];
    const double mean = (b.m[0][0] + b.m[1][1] + b.m[2][2]) / 3;
    for (int i = 0; i < 3; ++i) b.m[i][i] -= mean;
    const double spread = std::hypot(b.spacing(0), b.spacing(1), b.spacing(2)) / std::sqrt(6.0);
    const double angle =
        spread > 1e-12 * mean ? std::acos(clamp(b.determinant() / (2 * std::pow(spread, 3)), -1.0, 1.0)) : 0;
    Point values;
    for (int i = 0; i < 3; ++i)
        values[i] = std::sqrt(larger(mean + 2 * spread * std::cos((angle + 2 * M_PI * i) / 3), 0.0));
    std::sort(values.begin(), values.end());
    return values;
}

}  // namespace hsg
