// Winograd's F(4, 3) along one axis: four outputs of a three-tap filter from six products, where it would take twelve.
//
// The six are polynomials' values at 0, +-a, +-b and infinity. With a = 1/sqrt(2) and b = sqrt(2) they stay of a like
// size, which keeps the rounding small. V is a float or a vector of them.
#pragma once

#include "../core/base.h"

namespace hsg::cpu::winograd {

constexpr float kA = 0.70710678f, kB = 1.41421356f;

template <class V>
HSG_HD void from_taps(const V (&g)[3], V (&points)[6]) {
    const V even_a = g[0] + 0.5f * g[2], even_b = g[0] + 2.f * g[2];
    points[0] = g[0], points[5] = g[2];
    points[1] = (even_a + kA * g[1]) * (-2.f / 3), points[2] = (even_a - kA * g[1]) * (-2.f / 3);
    points[3] = (even_b + kB * g[1]) * (1.f / 6), points[4] = (even_b - kB * g[1]) * (1.f / 6);
}

template <class V>
HSG_HD void from_inputs(const V (&d)[6], V (&points)[6]) {
    const V even_a = d[4] - 2.f * d[2], odd_a = d[3] - 2.f * d[1];
    const V even_b = d[4] - 0.5f * d[2], odd_b = d[3] - 0.5f * d[1];
    points[0] = d[0] + d[4] - 2.5f * d[2], points[5] = d[1] + d[5] - 2.5f * d[3];
    points[1] = even_a + kA * odd_a, points[2] = even_a - kA * odd_a;
    points[3] = even_b + kB * odd_b, points[4] = even_b - kB * odd_b;
}

template <class V>
HSG_HD void to_outputs(const V (&m)[6], V (&y)[4]) {
    const V even_a = m[1] + m[2], odd_a = kA * (m[1] - m[2]);
    const V even_b = m[3] + m[4], odd_b = kB * (m[3] - m[4]);
    y[0] = m[0] + even_a + even_b, y[1] = odd_a + odd_b;
    y[2] = 0.5f * even_a + 2.f * even_b, y[3] = m[5] + 0.5f * odd_a + 2.f * odd_b;
}

}  // namespace hsg::cpu::winograd
