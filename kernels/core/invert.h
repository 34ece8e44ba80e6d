// A field as a continuous map: at points, and in reverse.
#pragma once

#include <vector>

#include "field.h"

namespace hsg {

// The field, read trilinearly. Past its grid it goes on with its mean slope, so that an affine stays that affine.
struct ContinuousField {
    FieldView field;
    Map to_world;
    Map trend;  // the affine map from index to displacement that fits the field best

    // The displacement at an index (origin), and its derivative along each axis (columns).
    HSG_HD Map local(Vec p) const {
        const Cell x = locate(p.x, field.x.size.x), y = locate(p.y, field.x.size.y), z = locate(p.z, field.x.size.z);
        Vec value[2], along_x[2], along_y[2];
        for (int k = 0; k < 2; ++k) {
            const Vec a = field.at(x.index, y.index, z.index + k), da = field.at(x.index + 1, y.index, z.index + k) - a;
            const Vec b = field.at(x.index, y.index + 1, z.index + k),
                      db = field.at(x.index + 1, y.index + 1, z.index + k) - b;
            const Vec low = a + x.fraction * da;
            along_x[k] = mix(da, db, y.fraction), along_y[k] = b + x.fraction * db - low;
            value[k] = low + y.fraction * along_y[k];
        }
        const Vec past = p - (vec(x.index, y.index, z.index) + Vec{x.fraction, y.fraction, z.fraction});
        return {past.x == 0 ? mix(along_x[0], along_x[1], z.fraction) : trend.x,
                past.y == 0 ? mix(along_y[0], along_y[1], z.fraction) : trend.y,
                past.z == 0 ? value[1] - value[0] : trend.z, mix(value[0], value[1], z.fraction) + trend.linear(past)};
    }

    // The index that lands on a world point, by Newton's method from `index`, halving any step that doesn't help.
    HSG_HD Vec solve(Vec target, Vec index, float tolerance) const {
        const Map mean{to_world.x + trend.x, to_world.y + trend.y, to_world.z + trend.z, {}};
        Vec step{0, 0, 0};
        float best = 3e38f;
        for (int n = 0; n < 40; ++n) {
            const Map here = local(index + step);
            const Vec miss = target - (to_world(index + step) + here.origin);
            const float error = dot(miss, miss);
            if (!(error < best)) {
                step = 0.5f * step;
                if (!(dot(step, step) > 1e-6f)) break;
                continue;
            }
            index = index + step, best = error;
            const Map slope{to_world.x + here.x, to_world.y + here.y, to_world.z + here.z, {}};
            // Where the field folds, or nearly, its own slope points the wrong way.
            const bool regular = volume(slope) * volume(mean) > 0.02f * volume(mean) * volume(mean);
            step = unmap(regular ? slope : mean, miss);
            if (regular && error < tolerance * tolerance) return index + step;
        }
        return index;
    }

    static HSG_HD float volume(const Map& m) { return dot(m.x, cross(m.y, m.z)); }
    static HSG_HD Vec unmap(const Map& m, Vec v) {
        return (1 / volume(m)) * Vec{dot(v, cross(m.y, m.z)), dot(v, cross(m.z, m.x)), dot(v, cross(m.x, m.y))};
    }
};

// The sums for a least-squares fit on a regular lattice, whose axes are independent about its middle.
struct TrendTerms {
    FieldView field;
    Extent step;
    Vec middle;
    HSG_HD Terms<15> operator()(int x, int y, int z) const {
        const Vec u = field.at(x * step.x, y * step.y, z * step.z), p = vec(x, y, z) - middle;
        return {{u.x * p.x, u.x * p.y, u.x * p.z, u.x, u.y * p.x, u.y * p.y, u.y * p.z, u.y, u.z * p.x, u.z * p.y,
                 u.z * p.z, u.z, p.x * p.x, p.y * p.y, p.z * p.z}};
    }
};

struct Continued {
    ContinuousField field;
    Affine guess;  // from a moving point to an index near its solution
};

template <class Exec>
Continued continued(Exec& exec, const Field& field) {
    const Extent size = field.grid.size();
    auto stride = [](int side) { return larger((side - 1) / 24, 1); };
    const Extent step{stride(size.x), stride(size.y), stride(size.z)};
    const Extent lattice{(size.x - 1) / step.x + 1, (size.y - 1) / step.y + 1, (size.z - 1) / step.z + 1};
    const auto s = exec.template sum<15>(
        lattice, TrendTerms{field.view(), step, 0.5f * vec(lattice.x - 1, lattice.y - 1, lattice.z - 1)});
    Affine trend, whole = field.grid.to_world;
    for (int i = 0; i < 3; ++i) {
        trend.m[i][3] = s[4 * i + 3] / double(lattice.count());
        require(std::isfinite(trend.m[i][3]), "field", "the field holds NaN or infinite values");
        for (int a = 0; a < 3; ++a) {
            trend.m[i][a] = s[4 * i + a] / s[12 + a] / step[a];
            trend.m[i][3] -= trend.m[i][a] * step[a] * (lattice[a] - 1) / 2;
        }
        for (int a = 0; a < 4; ++a) whole.m[i][a] += trend.m[i][a];
    }
    return {{field.view(), field.grid.to_world.single(), trend.single()}, whole.inverse()};
}

inline void require_invertible(const Continued& c) {
    const Point s = stretches(c.guess);
    require(s[0] > 1e-4 * s[2], "field", "the field flattens space, so it has no inverse");
}

// Each point comes in as its index in the field or, in reverse, as its world position; it leaves as its displacement.
struct MovePoints {
    ContinuousField field;
    Map guess;
    bool reverse;
    Vec* points;
    HSG_HD void operator()(int i, int, int) const {
        const Vec p = points[i];
        points[i] = reverse ? field.to_world(field.solve(p, guess(p), 1e-3f)) - p : field.local(p).origin;
    }
};

template <class Exec>
void map_points(Exec& exec, const Field& field, bool reverse, const double* points, int count, double* out) {
    const Continued c = continued(exec, field);
    if (reverse) require_invertible(c);
    const Affine to_input = reverse ? Affine{} : field.grid.to_world.inverse();
    std::vector<Vec> host(count);
    for (size_t i = 0; i < host.size(); ++i) {
        const Point p = to_input({points[3 * i], points[3 * i + 1], points[3 * i + 2]});
        host[i] = {float(p[0]), float(p[1]), float(p[2])};
    }
    const Buffer<Vec> buffer = exec.template allocate<Vec>(count);
    exec.upload(buffer.get(), host.data(), host.size());
    exec.for_each({count, 1, 1}, MovePoints{c.field, c.guess.single(), reverse, buffer.get()});
    exec.download(host.data(), buffer.get(), host.size());
    for (size_t i = 0; i < host.size(); ++i) {
        const float moved[3] = {host[i].x, host[i].y, host[i].z};
        for (int a = 0; a < 3; ++a) out[3 * i + a] = points[3 * i + a] + moved[a];
    }
}

constexpr int kSeedStep = 3;

// Solves on every third voxel from the affine guess. The rest start from there, and mostly need one step.
struct SolveSeeds {
    ContinuousField field;
    Map to_target, guess;
    Extent size;
    Vec* seeds;
    HSG_HD void operator()(int x, int y, int z) const {
        const Vec target = to_target(float(kSeedStep) * vec(x, y, z));
        seeds[size.row(y, z) + x] = field.solve(target, guess(target), 0.1f);
    }
};

struct SolveVoxels {
    ContinuousField field;
    Map to_target;
    Extent size;
    const Vec* seeds;
    float tolerance;
    FieldView out;
    HSG_HD Vec seed(int x, int y, int z) const {
        const Vec* p = seeds + size.row(y, z) + x / kSeedStep;
        return mix(p[0], p[1], share(x));
    }
    static HSG_HD float share(int i) { return float(i % kSeedStep) * (1.0f / kSeedStep); }
    HSG_HD void operator()(int x, int y, int z) const {
        const int j = y / kSeedStep, k = z / kSeedStep;
        const Vec start = mix(mix(seed(x, j, k), seed(x, j + 1, k), share(y)),
                              mix(seed(x, j, k + 1), seed(x, j + 1, k + 1), share(y)), share(z));
        const Vec target = to_target(vec(x, y, z));
        out.set(x, y, z, field.to_world(field.solve(target, start, tolerance)) - target);
    }
};

template <class Exec>
void invert(Exec& exec, const Field& field, const Field& target) {
    const Continued c = continued(exec, field);
    require_invertible(c);
    const Field out = target.in_memory_order();
    const Extent size = out.grid.size();
    const Extent coarse{(size.x - 1) / kSeedStep + 2, (size.y - 1) / kSeedStep + 2, (size.z - 1) / kSeedStep + 2};
    const Buffer<Vec> seeds = exec.template allocate<Vec>(coarse.count());
    const Map to_target = out.grid.to_world.single();
    // The last step is taken unchecked. From this close, it leaves a few percent of the miss.
    const float tolerance = float(0.1 * smaller(stretches(field.grid.to_world)[0], 1.0));
    exec.for_each(coarse, SolveSeeds{c.field, to_target, c.guess.single(), coarse, seeds.get()});
    exec.for_each(size, SolveVoxels{c.field, to_target, coarse, seeds.get(), tolerance, out.view()});
}

struct WriteInverseResidual {
    ContinuousField field;
    FieldView inverse;
    Map to_index, world_to_index;  // to an index of `field`, from an index of `inverse` and from the world
    Strided<float> out;
    HSG_HD void operator()(int x, int y, int z) const {
        const Vec backward = inverse.at(x, y, z);
        const Vec residual = backward + field.local(to_index(vec(x, y, z)) + world_to_index.linear(backward)).origin;
        out(x, y, z) = sqrtf(dot(residual, residual));
    }
};

template <class Exec>
void compute_inverse_residual(Exec& exec, const Field& field, const Field& inverse, const hsgk_volume* target) {
    const Strided<float> out = output_like(inverse, target, HSGK_FLOAT32).as<float>();
    const Field ordered = inverse.in_memory_order();
    const Affine world_to_index = field.grid.to_world.inverse();
    exec.for_each(out.size, WriteInverseResidual{continued(exec, field).field, ordered.view(),
                                                 (world_to_index * ordered.grid.to_world).single(),
                                                 world_to_index.single(), out});
}

}  // namespace hsg
