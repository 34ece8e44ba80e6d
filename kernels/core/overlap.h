// How much anatomy two scans share after the affine.
#pragma once

#include "scan.h"

namespace hsg {

// Counts one scan's tissue: all of it, what lies in the other's field of view, and what lies on its foreground.
struct CountOverlap {
    static constexpr float kBright = 0.25f;  // well above kForeground, so that a noisy background isn't anatomy
    Voxels own, own_mask, other, other_mask;
    Map to_other;
    View view, own_view, own_top, other_top;

    HSG_HD Terms<3> operator()(int x, int y, int z) const {
        const Vec index = vec(x, y, z), p = to_other(index);
        if (!(own.at(x, y, z) > kBright && own_view.holds(index) && own_top.holds(index) && other_top.holds(index)))
            return {};
        const float all =
            (own_mask.data ? own_mask.at(x, y, z) : 1.0f) * (other_mask.data ? other_mask.clamped(p) : 1.0f);
        const float seen = view.holds(index) ? all : 0.0f;
        return {{all, seen, other.or_zero(p) > kForeground ? seen : 0.0f}};
    }
};

struct Overlap {
    double seen;    // the share of a scan's tissue that is in the other's field of view
    double shared;  // the share of that which is foreground there too
};

// Scans end at different heights of the face and neck, so only the top 140 mm of a head counts.
inline View top_of(const Scan& scan, const Affine& to_world) {
    const Box& box = scan.box;
    const double depth = smaller(0.8 * larger(box.high[0] - box.low[0], box.high[1] - box.low[1]), 140 * scan.unit);
    return {to_world.single(), {-1e30f, -1e30f, float(box.high[2] - depth)}, {1e30f, 1e30f, 1e30f}};
}

template <class Exec>
Overlap overlap(Exec& exec, const Scan& own, const Scan& other, const Affine& to_other, bool masked = true) {
    const Level &a = own.levels[1], &b = other.levels[1];
    const Affine to_world = to_other * a.image.to_world;
    // Halving an odd side puts the last voxel's centre on or past the scan's own cut, where no scan could cover it.
    View own_view = own.view(a.image.to_world);
    own_view.high = own_view.high - Vec{0.25f, 0.25f, 0.25f};
    const CountOverlap count{a.image.voxels(),
                             masked ? a.mask.voxels() : Voxels{},
                             b.image.voxels(),
                             masked ? b.mask.voxels() : Voxels{},
                             (b.image.to_world.inverse() * to_world).single(),
                             other.view(to_world),
                             own_view,
                             top_of(own, a.image.to_world),
                             top_of(other, to_world)};
    const auto s = exec.template sum<3>(a.image.size, count);
    return {s[1] / larger(s[0], 1.0), s[2] / larger(s[1], 1.0)};
}

// More foreground than this, in cubic millimetres, is a head or a template's enlarged brain.
constexpr double kMaxBrainVolume = 2.1e6;

// By size alone, in cubic millimetres: whether the first could be a whole head and the second a bare brain.
inline bool could_be_head_and_brain(const Scan& head, const Scan& brain) {
    // The MNI152 template's brain has 2.2 litres of foreground, nearly as much as a small head.
    if (brain.volume >= kMaxBrainVolume) return brain.volume < 2.25e6 && head.volume > brain.volume;
    return head.volume > 1.8e6 && head.volume > 1.3 * brain.volume && brain.volume > 0.8e6;
}

// `affine` takes the first scan's world to the second's.
template <class Exec>
bool only_first_has_skull(Exec& exec, const Scan& head, const Scan& brain, const Affine& affine) {
    return could_be_head_and_brain(head, brain) && overlap(exec, head, brain, affine, false).shared < 0.78;
}

}  // namespace hsg
