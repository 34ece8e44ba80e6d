// Climbs the patch similarity over affine maps, at one level of the pyramid.
#pragma once

#include "scan.h"

namespace hsg {

// Each parameter moves the foreground by about a millimetre: 3 shifts, 3 rotations, 1 size, then 5 of shape.
using Parameters = std::array<double, 12>;
constexpr int kRigid = 6, kSimilarity = 7, kAffine = 12;

inline double dot(const Parameters& a, const Parameters& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

struct Generator {
    double m[3][4];
};

inline Generator generator(const Parameters& p, double radius) {
    const double k = 1.22 / radius, size = p[6] / radius, flat = 0.71 * p[11] / radius;
    return {{{size + k * p[10] + flat, k * (p[9] - p[5]), k * (p[8] + p[4]), p[0]},
             {k * (p[9] + p[5]), size - k * p[10] + flat, k * (p[7] - p[3]), p[1]},
             {k * (p[8] - p[4]), k * (p[7] + p[3]), size - 2 * flat, p[2]}}};
}

// A map from the fixed scan to the moving one, each in millimetres from its own centre.
struct Fit {
    Affine map;
    double score = 0;
    Parameters gradient{};  // of the score of map * exp(generator(p)), at p = 0
};

struct Stage {
    int level, freedom, evaluations;
    double tolerance;  // the step at which to stop, as a share of the level's spacing
    bool deep_only = false;
};

struct OneWay {
    double score;
    double gradient[3][4];  // by the entries of the map
};

template <class Exec>
OneWay match(Exec& exec, const Scan& own, const Scan& other, const Stage& stage, const Affine& map) {
    const int level = stage.level;
    const Patches& patches = own.levels[level].patches;
    const int count = stage.deep_only ? patches.deep : patches.count;
    const Level& target = other.levels[level];
    const Affine to_index = target.image.to_world.inverse() * Affine::translation(other.centre);
    auto run = [&](auto step) {
        step = {patches.view(), target.image.voxels(), target.mask.voxels(), (to_index * map).single()};
        return exec.template sum<14>({count * kGroupSize, 1, 1}, step);
    };
    const auto s = patches.weights || target.mask ? run(MatchPatch<true>{}) : run(MatchPatch<false>{});
    const double weight = larger(s[13], 0.02 * count);
    OneWay result{s[12] / weight, {}};
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 4; ++j)
            for (int k = 0; k < 3; ++k) result.gradient[i][j] += to_index.m[k][i] * s[4 * k + j] / weight;
    return result;
}

// The mean of both directions' scores, so that swapping the scans gives the inverse map.
template <class Exec>
Fit evaluate(Exec& exec, const Scan& moving, const Scan& fixed, const Stage& stage, const Affine& map) {
    const Affine inverse = map.inverse();
    const OneWay forward = match(exec, fixed, moving, stage, map),
                 backward = match(exec, moving, fixed, stage, inverse);
    Fit fit{map, (forward.score + backward.score) / 2};
    // map becomes map (I + D), and its inverse (I - D) inverse.
    double by_entry[3][4] = {};
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 4; ++j) {
            for (int k = 0; k < 3; ++k) by_entry[i][j] += map.m[k][i] * forward.gradient[k][j];
            for (int k = 0; k < 4; ++k) by_entry[i][j] -= backward.gradient[i][k] * (j < 3 ? inverse.m[j][k] : k == 3);
        }
    for (int n = 0; n < stage.freedom; ++n) {
        Parameters unit{};
        unit[n] = 1;
        const Generator g = generator(unit, fixed.radius);
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 4; ++j) fit.gradient[n] += by_entry[i][j] * g.m[i][j] / 2;
    }
    return fit;
}

// BFGS with backtracking. Steps are composed with the map, so that no start is better conditioned than another.
template <class Exec>
Fit climb(Exec& exec, const Scan& moving, const Scan& fixed, const Affine& start, const Stage& stage) {
    const double spacing = fixed.levels[stage.level].spacing;
    Fit fit = evaluate(exec, moving, fixed, stage, start);
    const double slope = std::sqrt(dot(fit.gradient, fit.gradient));
    if (!(slope * spacing > 1e-6)) return fit;
    std::array<Parameters, 12> inverse_hessian{};
    for (int i = 0; i < 12; ++i) inverse_hessian[i][i] = 0.3 * spacing / slope;
    bool scaled = false;
    double shrinkage = 1;
    for (int n = 1; n < stage.evaluations; ++n) {
        Parameters step, change, image;
        for (int i = 0; i < 12; ++i) step[i] = dot(inverse_hessian[i], fit.gradient);
        const double full = std::sqrt(dot(step, step)), length = shrinkage * smaller(full, 1.5 * spacing);
        if (!(length > stage.tolerance * spacing)) break;
        for (double& value : step) value *= length / full;
        const Affine map = fit.map * exponential(generator(step, fixed.radius).m);
        const Point stretch = stretches(map);
        if (stretch[2] > 8 * stretch[0]) break;  // unrelated images can gain by flattening one of them
        const Fit next = evaluate(exec, moving, fixed, stage, map);
        if (!(next.score > fit.score)) {
            shrinkage *= 0.35;
            continue;
        }
        for (int i = 0; i < 12; ++i) change[i] = fit.gradient[i] - next.gradient[i];
        fit = next, shrinkage = 1;
        const double curvature = dot(step, change);
        if (curvature <= 0.01 * length * std::sqrt(dot(change, change))) {
            // Still on the convex foot of the hill: stride out.
            for (Parameters& row : inverse_hessian)
                for (double& value : row) value *= 2;
            continue;
        }
        if (!scaled)
            for (int i = 0; i < 12; ++i) inverse_hessian[i][i] = 2 * length * length / curvature;
        scaled = true;
        for (int i = 0; i < 12; ++i) image[i] = dot(inverse_hessian[i], change);
        const double gain = 1 + dot(change, image) / curvature;
        for (int i = 0; i < 12; ++i)
            for (int j = 0; j < 12; ++j)
                inverse_hessian[i][j] +=
                    (gain * step[i] * step[j] - image[i] * step[j] - step[i] * image[j]) / curvature;
    }
    return fit;
}

}  // namespace hsg
