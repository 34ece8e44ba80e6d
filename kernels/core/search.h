// The affine search: where it starts, and when it tries again.
#pragma once

#include "optimise.h"
#include "overlap.h"

namespace hsg {

constexpr Stage kGlance{2, kRigid, 10, 0.05}, kCoarse{2, kSimilarity, 30, 0.02}, kMiddle{1, kAffine, 30, 0.01},
    kFine{0, kAffine, 30, 0.005};
constexpr Stage kDeep{1, kAffine, 30, 0.02, true};
// Outlines match in any pose, so poses are judged on the deep patches. Two aligned brains score above this there.
// Under it the search starts again, which only costs time.
constexpr double kConvincing = 0.33;
// No patient lies this far from another, so a header must be wrong.
constexpr double kWrongHeaderDegrees = 70;

struct Found {
    Affine affine;  // fixed world to moving world
    bool retried, mirrored;
};

// The 24 rotations of a cube. They cover every wrong axis order that isn't a mirror image.
inline std::vector<Affine> axis_rotations() {
    std::vector<Affine> rotations;
    int order[3] = {0, 1, 2};
    do {
        for (int signs = 0; signs < 8; ++signs) {
            Affine r = Affine::scaling({0, 0, 0});
            for (int i = 0; i < 3; ++i) r.m[i][order[i]] = signs >> i & 1 ? -1 : 1;
            if (r.determinant() > 0) rotations.push_back(r);
        }
    } while (std::next_permutation(order, order + 3));
    return rotations;
}

inline Affine taking(const Point& from, const Affine& linear, const Point& to) {
    return Affine::translation(to) * linear * Affine::translation(from).inverse();
}

// Centre to centre, crown to crown, and where the headers put the scans.
inline std::vector<Affine> first_starts(const Scan& moving, const Scan& fixed) {
    std::vector<Affine> starts{Affine{}};
    for (const Affine& start :
         {taking(fixed.under_crown(), {}, moving.under_crown()), taking(moving.centre, {}, fixed.centre)}) {
        auto near = [&](const Affine& other) { return distance(start({}), other({})) < 10 * fixed.unit; };
        if (distance(start({}), {}) < fixed.radius && std::none_of(starts.begin(), starts.end(), near))
            starts.push_back(start);
    }
    return starts;
}

// For a wrong orientation, wrong voxel sizes, or a scan that shows only part of the other.
inline std::vector<Affine> further_starts(const Scan& moving, const Scan& fixed) {
    std::vector<Affine> starts;
    const double ratio = moving.radius / fixed.radius;
    const bool unlike = larger(ratio, 1 / ratio) > 1.5;
    for (const Affine& rotation : axis_rotations()) {
        starts.push_back(rotation);
        if (unlike) starts.push_back(rotation * Affine::scaling({ratio, ratio, ratio}));
    }
    for (int a = 0; a < 3; ++a)
        for (double half_turns : {-0.25, 0.25}) {
            Generator turn{};
            turn.m[a][(a + 1) % 3] = M_PI * half_turns, turn.m[(a + 1) % 3][a] = -M_PI * half_turns;
            starts.push_back(exponential(turn.m));
        }
    Point sides, from, to;
    for (int i = 0; i < 3; ++i) {
        sides[i] = (moving.box.high[i] - moving.box.low[i]) / (fixed.box.high[i] - fixed.box.low[i]);
        from[i] = (fixed.box.high[i] + fixed.box.low[i]) / 2 - fixed.centre[i];
        to[i] = (moving.box.high[i] + moving.box.low[i]) / 2 - moving.centre[i];
        for (double reach : {-0.7, -0.35, 0.35, 0.7}) {
            Point shift{};
            shift[i] = reach * larger(moving.radius, fixed.radius);
            starts.push_back(Affine::translation(shift));
        }
    }
    starts.push_back(taking(from, Affine::scaling(sides), to));
    starts.push_back(Affine::scaling({ratio, ratio, ratio}));
    return starts;
}

// Climbs from every start, and returns where the best `keep` ended, best first.
template <class Exec>
std::vector<Fit> climb_all(Exec& exec, const Scan& moving, const Scan& fixed, const std::vector<Fit>& starts,
                           const Stage& stage, size_t keep) {
    std::vector<Fit> fits;
    for (const Fit& start : starts) fits.push_back(climb(exec, moving, fixed, start.map, stage));
    std::stable_sort(fits.begin(), fits.end(), [](const Fit& a, const Fit& b) { return a.score > b.score; });
    fits.resize(smaller(keep, fits.size()));
    return fits;
}

// A header that reverses one axis is fitted by a half turn with left and right swapped. Brains are asymmetric enough
// that the mirror image then often fits better.
template <class Exec>
bool mirror_fits_better(Exec& exec, const Scan& moving, const Scan& fixed, const Fit& fit) {
    constexpr double kMargin = 0.001;
    // Either header may be the wrong one, so the mirror is tried across each one's midline.
    const Affine mirror = Affine::scaling({-1, 1, 1});
    const auto fits = climb_all(exec, moving, fixed, {{fit.map * mirror}, {mirror * fit.map}}, kMiddle, 1);
    return climb(exec, moving, fixed, fits[0].map, kFine).score > fit.score + kMargin;
}

template <class Exec>
Found find_affine(Exec& exec, const Scan& moving, const Scan& fixed, const Affine* init) {
    const Affine from_moving = Affine::translation(moving.centre), from_fixed = Affine::translation(fixed.centre);
    auto unscored = [](const std::vector<Affine>& maps) {
        std::vector<Fit> fits;
        for (const Affine& map : maps) fits.push_back({map});
        return fits;
    };
    auto best = [&](const std::vector<Fit>& starts, const Stage& stage, size_t keep) {
        return climb_all(exec, moving, fixed, starts, stage, keep);
    };

    const auto starts =
        init ? std::vector<Affine>{from_moving.inverse() * *init * from_fixed} : first_starts(moving, fixed);
    Fit fit = best(best(unscored(starts), kCoarse, 1), kMiddle, 1)[0];
    auto turn = [&](const Fit& f) { return rotation_degrees(f.map * starts[0].inverse()); };
    auto deep_score = [&](const Fit& f) { return evaluate(exec, moving, fixed, kDeep, f.map).score; };
    if (could_be_head_and_brain(moving, fixed) || could_be_head_and_brain(fixed, moving)) {
        // A brain's outline is drawn to the scalp, so try once without letting it.
        const Fit inner = best(best(best(unscored(starts), kGlance, starts.size()), kDeep, 1), kMiddle, 1)[0];
        if (deep_score(inner) > deep_score(fit) + 0.02) fit = inner;
    }
    if (deep_score(fit) < kConvincing || turn(fit) > kWrongHeaderDegrees) {
        // The headers have the benefit of the doubt.
        double bar = deep_score(fit) + 0.05;
        for (const Fit& other :
             best(best(best(unscored(further_starts(moving, fixed)), kGlance, 10), kCoarse, 3), kMiddle, 3))
            if (const double score = deep_score(other); score > larger(bar, kConvincing / 2)) fit = other, bar = score;
    }
    fit = climb(exec, moving, fixed, fit.map, kFine);
    const bool turned = turn(fit) > kWrongHeaderDegrees;
    return {from_moving * fit.map * from_fixed.inverse(), turned,
            turned && mirror_fits_better(exec, moving, fixed, fit)};
}

}  // namespace hsg
