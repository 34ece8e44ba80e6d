// The intensity window: the background's level becomes 0, and the foreground's 99th percentile becomes 1.
// Every statistic is a rank, so the result doesn't depend on the scanner's scale or offset.
#pragma once

#include <limits>
#include <numeric>
#include <vector>

#include "image.h"
#include "volume.h"

namespace hsg {

struct Window {
    float low, high, gain;
    float padding;  // a value that stands for "no data" although tissue is darker; NaN if there is none

    HSG_HD float operator()(float value) const {
        return finite(value) & (value != padding) ? clamp((value - low) * gain, 0.0f, 1.0f) : 0.0f;
    }
};

// An unsigned integer that sorts as the float does.
HSG_HD uint32_t sort_key(float value) {
    uint32_t bits;
    value += 0.0f;  // -0 becomes +0
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// The voxels whose values lie in (above, upto], padding aside.
struct Range {
    float above, upto, padding;
    HSG_HD bool holds(float value) const { return (value > above) & (value <= upto) & (value != padding); }
};

constexpr int kBins = 2048;

struct DigitBin {
    Voxels image;
    Range range;
    uint32_t prefix, prefix_mask;
    int shift;
    HSG_HD int operator()(int x, int y, int z) const {
        const float value = image.at(x, y, z);
        const uint32_t key = sort_key(value);
        return range.holds(value) & ((key & prefix_mask) == prefix) ? int((key & ~prefix_mask) >> shift) : -1;
    }
};

struct LinearBin {
    Voxels image;
    Range range;
    float start, per_unit;
    HSG_HD int operator()(int x, int y, int z) const {
        const float value = image.at(x, y, z);
        return range.holds(value) ? int(clamp((value - start) * per_unit, 0.0f, kBins - 1.0f)) : -1;
    }
};

inline int64_t total(const std::vector<int64_t>& counts) {
    return std::accumulate(counts.begin(), counts.end(), int64_t(0));
}

// The exact quantile, by radix selection; NaN if the range is empty. `lowest` more voxels count as below all others.
template <class Exec>
float quantile(Exec& exec, const Image& image, Range range, double fraction, int64_t lowest = 0) {
    uint32_t prefix = 0, mask = 0;
    int64_t rank = -1;
    for (int shift : {21, 10, 0}) {
        const std::vector<int64_t> counts =
            exec.histogram(image.size, kBins, DigitBin{image.voxels(), range, prefix, mask, shift});
        if (rank < 0) {
            const int64_t count = total(counts);
            if (count == 0) return NAN;
            rank = larger<int64_t>(int64_t(fraction * double(count + lowest - 1)) - lowest, 0);
        }
        uint32_t digit = 0;
        while (rank >= counts[digit]) rank -= counts[digit++];
        prefix |= digit << shift, mask = ~0u << shift;
    }
    const uint32_t bits = prefix >> 31 ? prefix & 0x7fffffffu : ~prefix;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// Otsu's split of a histogram: the first bin of the bright class.
inline int otsu(const std::vector<int64_t>& counts) {
    const double all = double(total(counts));
    double moment = 0, dark = 0, dark_moment = 0, best = -1;
    for (int i = 0; i < kBins; ++i) moment += double(i) * double(counts[i]);
    int split = kBins / 2;
    for (int i = 0; i + 1 < kBins; ++i) {
        dark += double(counts[i]), dark_moment += double(i) * double(counts[i]);
        if (dark == 0 || dark == all) continue;
        const double between = std::pow(dark_moment * all - moment * dark, 2) / (dark * (all - dark));
        if (between > best) best = between, split = i + 1;
    }
    return split;
}

constexpr float kMax = std::numeric_limits<float>::max();

// Points along the twelve edges of a grid, where there is nearly always background.
struct ReadEdges {
    static constexpr int kPoints = 32;
    Voxels image;
    float* out;
    HSG_HD void operator()(int i, int corner, int axis) const {
        const float along = float(i) / (kPoints - 1), a = float(corner & 1), b = float(corner >> 1);
        const Vec p = axis == 0 ? Vec{along, a, b} : axis == 1 ? Vec{a, along, b} : Vec{a, b, along};
        out[(axis * 4 + corner) * kPoints + i] = image.closest(
            {p.x * float(image.size.x - 1), p.y * float(image.size.y - 1), p.z * float(image.size.z - 1)});
    }
};

struct Negate {
    float* values;
    Extent size;
    HSG_HD void operator()(int x, int y, int z) const { values[size.row(y, z) + x] *= -1; }
};

// A background that isn't the darkest thing in the image.
struct Background {
    bool brightest = false;  // the image was negated
    float padding = NAN;     // a constant among the tissue's values, as after z-scoring inside a mask
};

template <class Exec>
Background find_background(Exec& exec, const Image& preview) {
    std::vector<float> edges(12 * ReadEdges::kPoints);
    const Buffer<float> buffer = exec.template allocate<float>(edges.size());
    exec.for_each({ReadEdges::kPoints, 4, 3}, ReadEdges{preview.voxels(), buffer.get()});
    exec.download(edges.data(), buffer.get(), edges.size());
    for (float& value : edges) value = finite(value) ? value : -kMax;
    std::sort(edges.begin(), edges.end());
    const float level = edges[edges.size() / 2];

    const Range darker{-kMax, level, level}, brighter{level, kMax, level};
    auto count = [&](Range range) {
        return total(exec.histogram(preview.size, kBins, LinearBin{preview.voxels(), range, 0, 0}));
    };
    const int64_t darker_count = count(darker);
    if (darker_count == 0 || 4 * darker_count < count(brighter)) return {};
    const float below = level - quantile(exec, preview, darker, 0.05);
    const float above = larger(quantile(exec, preview, brighter, 0.95) - level, 0.0f);
    if (below > 4 * above) return {true, NAN};
    const bool constant = 2 * size_t(std::count(edges.begin(), edges.end(), level)) > edges.size();
    return {false, constant && 4 * below > above ? level : NAN};
}

// `preview` holds raw intensities on a sparse lattice.
template <class Exec>
Window window_over_dark(Exec& exec, const Image& preview, float padding, const char* subject) {
    constexpr const char* kBlank = "the image is blank: nearly all of its voxels have one value";
    const float floor = quantile(exec, preview, {-kMax, kMax, padding}, 0.001);
    const float bright = quantile(exec, preview, {floor, kMax, padding}, 0.98);
    const float span = bright - floor;
    require(finite(span) && finite(kBins / span), subject, kBlank);

    std::vector<int64_t> counts =
        exec.histogram(preview.size, kBins, LinearBin{preview.voxels(), {-kMax, kMax, padding}, floor, kBins / span});
    const int64_t missing = preview.size.count() - total(counts);
    counts[0] += missing;
    const float split = larger(floor + span * float(otsu(counts)) / kBins, floor);
    const float low = larger(quantile(exec, preview, {-kMax, split, padding}, 0.5, missing), floor);
    // Whatever is several times brighter than the bright tissue is an artefact, and is left out of the percentile.
    const float high = quantile(exec, preview, {split, floor + 3 * span, padding}, 0.99);
    require(finite(1 / (high - low)), subject, kBlank);
    return {low, high, 1 / (high - low), padding};
}

template <class Exec>
Window find_window(Exec& exec, const Image& preview, const char* subject) {
    const Background background = find_background(exec, preview);
    if (!background.brightest) return window_over_dark(exec, preview, background.padding, subject);
    exec.for_each(preview.size, Negate{preview.data(), preview.size});
    const Window window = window_over_dark(exec, preview, NAN, subject);
    exec.for_each(preview.size, Negate{preview.data(), preview.size});
    return {-window.low, -window.high, -window.gain, NAN};
}

}  // namespace hsg
