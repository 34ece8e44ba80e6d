// Artefacts of one scan that defeat the foreground threshold. They are measured only to explain a failed verdict.
#pragma once

#include "scan.h"

namespace hsg {

// Samples the corners of the grid, outside its inscribed ellipsoid: their count, their intensity, and its absolute
// differences over one voxel and over two.
struct SumCornerNoise {
    static constexpr int kStep = 3;
    Voxels image;
    HSG_HD Terms<4> operator()(int i, int j, int k) const {
        const int x = kStep * i, y = kStep * j, z = kStep * k;
        const Vec p{float(x) / float(image.size.x) - 0.5f, float(y) / float(image.size.y) - 0.5f,
                    float(z) / float(image.size.z) - 0.5f};
        if (dot(p, p) < 0.25f) return {};
        const float value = image.at(x, y, z);
        return {{1, value, fabsf(image.at(x + 1, y, z) - value), fabsf(image.at(x + 2, y, z) - value)}};
    }
};

// Whether the air is filled with white noise as bright as tissue, as in an MP2RAGE UNI image.
template <class Exec>
bool has_noisy_background(Exec& exec, const Scan& scan) {
    constexpr double kMinDifference = 0.08;  // a share of the window
    constexpr double kMinWhiteness = 0.85;   // anatomy differs less over one voxel than over two
    constexpr int kStep = SumCornerNoise::kStep;
    const Extent size = scan.image.size;
    if (smaller(size.x, smaller(size.y, size.z)) < kStep) return false;
    const auto s =
        exec.template sum<4>({size.x / kStep, size.y / kStep, size.z / kStep}, SumCornerNoise{scan.image.voxels()});
    return s[1] > kForeground * s[0] && s[2] > kMinDifference * s[0] && s[2] > kMinWhiteness * s[3];
}

// The sums for regressing a patch's log intensity l on its position p: 1, l, l^2, then p, p^2 and p l for each axis.
struct SumBiasTerms {
    PatchView patches;
    HSG_HD Terms<12> operator()(int patch, int, int) const {
        float peak = 0;  // white matter, whatever else the patch holds
        for (int i = patch * kPatch; i < (patch + 1) * kPatch; ++i)
            peak = larger(peak, patches.values[i] * (patches.weights ? patches.weights[i] : 1.0f));
        if (peak < kForeground) return {};
        const float l = logf(peak);
        const Vec p = patches.centres[patch];
        return {{1, l, l * l, p.x, p.x * p.x, p.x * l, p.y, p.y * p.y, p.y * l, p.z, p.z * p.z, p.z * l}};
    }
};

// Whether the intensity of the deep tissue more than doubles across 100 mm, as under a surface coil.
template <class Exec>
bool has_strong_bias_field(Exec& exec, const Scan& scan) {
    constexpr double kMaxLogChange = 0.7, kDistance = 100;
    constexpr double kMinExplainedVariance = 0.8;  // a large lesion also has a slope, but is no ramp
    const Patches& patches = scan.levels[1].patches;
    const auto s = exec.template sum<12>({patches.deep, 1, 1}, SumBiasTerms{patches.view()});
    Point slope;
    double explained = 0;
    for (int a = 0; a < 3; ++a) {
        const double* axis = &s[3 + 3 * a];
        const double covariance = s[0] * axis[2] - axis[0] * s[1];
        slope[a] = covariance / larger(s[0] * axis[1] - axis[0] * axis[0], 1e-9);
        explained += slope[a] * covariance;
    }
    return distance(slope, {}) * kDistance * scan.unit > kMaxLogChange &&
           explained > kMinExplainedVariance * (s[0] * s[2] - s[1] * s[1]);
}

}  // namespace hsg
