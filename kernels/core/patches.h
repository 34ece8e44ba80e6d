// Local normalised cross-correlation on sampled patches, and its exact gradient with respect to an affine map.
#pragma once

#include <vector>

#include "image.h"

namespace hsg {

constexpr int kPatch = 64;  // 4 x 4 x 4 samples
// Added to each patch's sum of squares, so that contrast under 1% of the window counts as none.
constexpr float kFlat = kPatch * 1e-4f;

HSG_HD Vec patch_offset(int i) { return {float(i & 3) - 1.5f, float((i >> 2) & 3) - 1.5f, float(i >> 4) - 1.5f}; }

// Cubes of one image, in millimetres from its centre.
struct PatchView {
    const Vec* centres;
    const float* values;
    const float* weights;  // per sample; null without a mask
    float pitch;           // between samples
};

struct Patches {
    Buffer<Vec> centres;
    Buffer<float> values, weights;
    int count = 0, deep = 0;  // the first `deep` of them lie well inside the brain, clear of its outline
    float pitch = 0;
    PatchView view() const { return {centres.get(), values.get(), weights.get(), pitch}; }
};

// A blurred mask falls off around a lesion as far as the blurred image is touched by it.
HSG_HD float mask_weight(float blurred) { return clamp(5 * blurred - 4, 0.0f, 1.0f); }

// Weighted moments of one pair of patches.
struct Correlation {
    float weight, mean_own, mean_other, own, other, cross;

    HSG_HD explicit Correlation(const Terms<6>& s) : weight(s.v[0]) {
        const float per_weight = 1 / larger(weight, 1e-3f);
        mean_own = s.v[1] * per_weight, mean_other = s.v[2] * per_weight;
        own = s.v[3] - s.v[1] * mean_own + kFlat, other = s.v[4] - s.v[2] * mean_other + kFlat;
        cross = s.v[5] - s.v[1] * mean_other;
    }
    static HSG_HD Terms<6> terms(float w, float a, float b) {
        return {{w, w * a, w * b, w * a * a, w * b * b, w * a * b}};
    }
    // The squared correlation, with its sign kept.
    HSG_HD float score() const { return cross * fabsf(cross) / (own * other); }
};

// One patch's score against another image, the score's derivative by the 3x4 entries of `to_other`, and its weight.
template <bool Masked>
struct MatchPatch {
    PatchView patches;
    Voxels other, other_mask;
    Map to_other;

    // Past the border the image repeats its last voxel, so a field of view adds no false edge, and has no slope.
    static HSG_HD float within(float coordinate, int size) {
        return (coordinate >= 0) & (coordinate <= float(size - 1)) ? 1.0f : 0.0f;
    }

    // `thread` counts kGroupSize threads per patch. Each returns the terms of its own samples.
    HSG_HD Terms<14> operator()(int thread, int, int) const {
        constexpr int N = kPatch / kGroupSize;
        const int patch = thread / kGroupSize, first_sample = thread % kGroupSize * N;
        const Vec centre = patches.centres[patch];
        auto get_position = [&](int i) { return centre + patches.pitch * patch_offset(first_sample + i); };
        const float* own = patches.values + patch * kPatch + first_sample;
        float value[N], gx[N], gy[N], gz[N], weight[N];
        Cells<N> cells;
        for (int i = 0; i < N; ++i) {
            const Vec p = to_other(get_position(i));
            cells.set(i, p, other.grid());
            gx[i] = within(p.x, other.size.x), gy[i] = within(p.y, other.size.y), gz[i] = within(p.z, other.size.z);
        }
        const Corners<N, float> corners(cells, other.grid());
        for (int i = 0; i < N; ++i) {
            const Sample s = corners.blend(i, cells);
            value[i] = s.value, gx[i] *= s.gradient.x, gy[i] *= s.gradient.y, gz[i] *= s.gradient.z;
        }
        if (Masked) {
            for (int i = 0; i < N; ++i)
                weight[i] = patches.weights ? patches.weights[patch * kPatch + first_sample + i] : 1.0f;
            if (other_mask.data)
                for (int i = 0; i < N; ++i) weight[i] *= mask_weight(other_mask.clamped(to_other(get_position(i))));
        }
        const Correlation c(sum_over_group(
            lane_sum<6, N>([&](int i) { return Correlation::terms(Masked ? weight[i] : 1.0f, own[i], value[i]); })));
        const float share = c.weight / kPatch;
        const float gain = share * 2 * fabsf(c.cross) / (c.own * c.other), slope = c.cross / c.other;
        const Terms<12> g = lane_sum<12, N>([&](int i) {
            const float r =
                (Masked ? weight[i] : 1.0f) * gain * ((own[i] - c.mean_own) - slope * (value[i] - c.mean_other));
            const Vec p = get_position(i), d = r * Vec{gx[i], gy[i], gz[i]};
            return Terms<12>{{d.x * p.x, d.x * p.y, d.x * p.z, d.x, d.y * p.x, d.y * p.y, d.y * p.z, d.y, d.z * p.x,
                              d.z * p.y, d.z * p.z, d.z}};
        });
        Terms<14> result;
        for (int n = 0; n < 12; ++n) result.v[n] = g.v[n];
        result.v[12] = share * c.score() / kGroupSize, result.v[13] = share / kGroupSize;
        return result;
    }
};

struct ReadPatches {
    const Vec* centres;
    float pitch;
    Voxels image;
    Map to_image;
    bool is_mask;
    float* out;
    HSG_HD void operator()(int i, int patch, int) const {
        const float value = image.clamped(to_image(centres[patch] + pitch * patch_offset(i)));
        out[patch * kPatch + i] = is_mask ? mask_weight(value) : value;
    }
};

// Marks the points of a lattice that lie on the foreground or its rim.
struct MarkCandidates {
    Voxels blurred;
    Map to_image;
    Extent size;
    float* out;
    HSG_HD void operator()(int x, int y, int z) const {
        out[size.row(y, z) + x] = blurred.or_zero(to_image(vec(x, y, z)));
    }
};

// The world-space box around a grid.
struct Box {
    Point low, high;
};
inline Box bounds(Extent size, const Affine& to_world) {
    Box box{to_world({0, 0, 0}), to_world({0, 0, 0})};
    for (int i = 0; i < 3; ++i)
        for (int a = 0; a < 3; ++a) (to_world.m[i][a] < 0 ? box.low : box.high)[i] += to_world.m[i][a] * (size[a] - 1);
    return box;
}

// Points `step` apart along the world's axes, so that they don't depend on how the image was stored.
template <class Exec>
std::vector<Vec> patch_centres(Exec& exec, const Image& blurred, const Point& centre, double step, float threshold) {
    const Box box = bounds(blurred.size, blurred.to_world);
    Point first;
    int side[3];
    for (int i = 0; i < 3; ++i) {
        constexpr double kReach = 64;  // steps; the anatomy spans about 20
        first[i] = std::ceil(larger((box.low[i] - centre[i]) / step, -kReach));
        side[i] = int(larger(smaller((box.high[i] - centre[i]) / step, kReach) - first[i], 0.0)) + 1;
        first[i] *= step;
    }
    const Extent size{side[0], side[1], side[2]};
    const Affine lattice = Affine::scaling({step, step, step}, first);
    const Buffer<float> marks = exec.template allocate<float>(size.count());
    const Affine to_image = blurred.to_world.inverse() * Affine::translation(centre) * lattice;
    exec.for_each(size, MarkCandidates{blurred.voxels(), to_image.single(), size, marks.get()});
    std::vector<float> values(size.count());
    exec.download(values.data(), marks.get(), values.size());
    std::vector<Vec> centres;
    const Map place = lattice.single();
    for (int z = 0; z < size.z; ++z)
        for (int y = 0; y < size.y; ++y)
            for (int x = 0; x < size.x; ++x)
                if (values[size.row(y, z) + x] > threshold) centres.push_back(place(vec(x, y, z)));
    if (centres.empty()) centres.push_back({0, 0, 0});
    return centres;
}

template <class Exec>
Patches read_patches(Exec& exec, const std::vector<Vec>& centres, double pitch, const Image& image, const Image& mask,
                     const Point& centre) {
    Patches p;
    p.count = int(centres.size()), p.pitch = float(pitch);
    p.centres = exec.template allocate<Vec>(p.count);
    exec.upload(p.centres.get(), centres.data(), centres.size());
    auto read = [&](const Image& from, bool is_mask) {
        Buffer<float> out = exec.template allocate<float>(int64_t(p.count) * kPatch);
        const Map to_image = (from.to_world.inverse() * Affine::translation(centre)).single();
        exec.for_each({kPatch, p.count, 1},
                      ReadPatches{p.centres.get(), p.pitch, from.voxels(), to_image, is_mask, out.get()});
        return out;
    };
    p.values = read(image, false);
    if (mask) p.weights = read(mask, true);
    return p;
}

}  // namespace hsg
