// The quality measures of a transform.
#pragma once

#include "compose.h"
#include "overlap.h"

namespace hsg {

// One patch's weight, and its weighted correlation. Flat patches and masked samples weigh little.
struct MeasurePatch {
    PatchView patches;
    Deformation deformation;
    Map affine, from_world;  // both to an index of `other`
    View view;
    Voxels other, other_mask;
    bool tissue_only;  // leave out the samples that are dark for their patch in either image, such as CSF

    HSG_HD Terms<2> operator()(int patch, int, int) const {
        constexpr int N = kOnDevice ? 1 : kPatch;
        const Vec centre = patches.centres[patch];
        float value[kPatch], share[kPatch];
        for (int start = 0; start < kPatch; start += N) {
            Vec moved[N];
            for (int i = 0; i < N; ++i) moved[i] = affine(centre + patches.pitch * patch_offset(start + i));
            for (int i = 0; i < N && deformation.cells.data; ++i)
                moved[i] = moved[i] + from_world.linear(deformation(centre + patches.pitch * patch_offset(start + i)));
            Cells<N> cells;
            for (int i = 0; i < N; ++i)
                cells.set(i, moved[i], other.grid()), share[start + i] = view.holds(moved[i]) ? 1.0f : 0.0f;
            const Corners<N, float> corners(cells, other.grid());
            for (int i = 0; i < N; ++i) value[start + i] = corners.blend(i, cells).value;
            for (int i = 0; i < N && other_mask.data; ++i)
                share[start + i] *= mask_weight(other_mask.clamped(moved[i]));
        }
        for (int i = 0; i < kPatch && patches.weights; ++i) share[i] *= patches.weights[patch * kPatch + i];
        const float* own = patches.values + patch * kPatch;
        auto correlate = [&] {
            return Correlation(
                lane_sum<6, kPatch>([&](int i) { return Correlation::terms(share[i], own[i], value[i]); }));
        };
        Correlation c = correlate();
        if (tissue_only) {
            // The contraharmonic mean, E[v^2] / E[v], stays near the tissue's intensity in a patch that is mostly CSF.
            auto get_threshold = [&](float mean, float sum_of_squares) {
                return 0.9f * (mean + sum_of_squares / larger(c.weight * mean, 1e-3f));
            };
            const float own_low = get_threshold(c.mean_own, c.own), other_low = get_threshold(c.mean_other, c.other);
            for (int i = 0; i < kPatch; ++i)
                if (own[i] < own_low || value[i] < other_low) share[i] = 0;
            c = correlate();
        }
        const float weight = c.weight / kPatch * larger(1 - 4 * kFlat / c.own, 0.0f);
        const float correlation = c.cross / sqrtf(c.own * c.other);
        return {{weight, weight * correlation}};
    }
};

template <class Exec>
double similarity(Exec& exec, const Scan& moving, const Scan& fixed, int level, const Transform& transform,
                  bool deep_only = false, bool tissue_only = false) {
    const Patches& patches = fixed.levels[level].patches;
    const Level& other = moving.levels[level];
    const Affine from = Affine::translation(fixed.centre), to_index = other.image.to_world.inverse();
    const int count = deep_only ? patches.deep : patches.count;
    const auto s =
        exec.template sum<2>({count, 1, 1}, MeasurePatch{patches.view(), transform.deformation(from),
                                                         (to_index * transform.affine * from).single(),
                                                         to_index.single(), moving.view(other.image.to_world),
                                                         other.image.voxels(), other.mask.voxels(), tissue_only});
    return s[1] / larger(s[0], 0.02 * count);
}

struct PatchVariance {
    PatchView patches;
    HSG_HD Terms<1> operator()(int patch, int, int) const {
        const float* own = patches.values + patch * kPatch;
        return {
            {Correlation(lane_sum<6, kPatch>([&](int i) { return Correlation::terms(1, own[i], 0); })).own / kPatch}};
    }
};

// The root mean square contrast within a level's deep patches, as a share of the window.
template <class Exec>
double contrast(Exec& exec, const Scan& scan, int level) {
    const Patches& patches = scan.levels[level].patches;
    return std::sqrt(exec.template sum<1>({patches.deep, 1, 1}, PatchVariance{patches.view()})[0] / patches.deep);
}

// For folds the foreground's threshold is low, so that ventricles count.
constexpr float kTissue = kForeground / 2;

struct CountTissue {
    Voxels image;
    HSG_HD Terms<1> operator()(int x, int y, int z) const { return {{image.at(x, y, z) > kTissue ? 1.0f : 0.0f}}; }
};

struct CountFolds {
    Determinant determinant;
    Extent start;
    Voxels foreground;
    Map to_foreground;

    template <int N>
    HSG_HD Terms<1> run(int i, int j, int k) const {
        const int x = start.x + i, y = start.y + j, z = start.z + k;
        int folds[N], any = 0;
        auto find = [&](int stride) {
            Determinant d = determinant;
            d.field.x.stride.x = stride;
            for (int n = 0; n < N; ++n) any |= folds[n] = !(d(x + n - 1, x + n, x + n + 1, y, z) > 0);
        };
        if (determinant.field.x.stride.x == 1) find(1);  // a constant, for vector loads
        else find(determinant.field.x.stride.x);
        float count = 0;
        for (int n = 0; n < N && any; ++n)
            count += float(folds[n] && foreground.closest(to_foreground(vec(x + n, y, z))) > kTissue);
        return {{count}};
    }
    HSG_HD Terms<1> operator()(int i, int j, int k) const { return run<1>(i, j, k); }
};

template <class Exec>
double folded_fraction(Exec& exec, const Scan& fixed, const Field& given) {
    const Field field = given.in_memory_order();
    const Level& level = fixed.levels[0];
    const Affine to_foreground = level.image.to_world.inverse() * field.grid.to_world;
    const Box box = bounds(fixed.image.size, field.grid.to_world.inverse() * fixed.image.to_world);
    int start[3], count[3];
    for (int a = 0; a < 3; ++a) {
        start[a] = int(clamp(std::round(box.low[a]), 1.0, field.grid.shape[a] - 2.0));
        count[a] = int(clamp(std::round(box.high[a]), double(start[a]), field.grid.shape[a] - 2.0)) + 1 - start[a];
    }
    const auto s = exec.template sum<1>(
        {count[0], count[1], count[2]},
        CountFolds{Determinant(field), {start[0], start[1], start[2]}, level.image.voxels(), to_foreground.single()});
    const double tissue = exec.template sum<1>(level.image.size, CountTissue{level.image.voxels()})[0];
    return smaller(s[0] * std::fabs(to_foreground.determinant()) / larger(tissue, 1.0), 1.0);
}

}  // namespace hsg
