// From a caller's volume, of any type and strides, to a windowed image that is cropped to what it shows.
#pragma once

#include <optional>

#include "image.h"
#include "volume.h"
#include "window.h"

namespace hsg {

template <class T>
struct ReadRaw {
    Strided<const T> from;
    float* out;
    HSG_HD void operator()(int x, int y, int z) const { out[from.size.row(y, z) + x] = float(from(x, y, z)); }
};

template <class T, int Step>  // the stride along x where it is 1 or -1, which lets rows load as vectors; otherwise 0
struct ReadWindowed {
    Strided<const T> from;
    Window window;
    float* out;
    bool swapped;  // visit rows along z first, where that is the order in which they lie in memory
    HSG_HD void operator()(int x, int j, int k) const {
        const int y = swapped ? k : j, z = swapped ? j : k;
        out[from.size.row(y, z) + x] = window(float(Step ? (&from(0, y, z))[Step * x] : from(x, y, z)));
    }
};

template <class T>
struct ReadMask {
    Strided<const T> mask;
    Map to_mask;
    bool is_lesion;  // non-zero voxels are excluded, not included
    bool intersect;  // `out` already holds another mask
    Extent size;
    float* out;
    HSG_HD void operator()(int x, int y, int z) const {
        const Vec p = to_mask(vec(x, y, z));
        const float value =
            float(mask(nearest(p.x, mask.size.x), nearest(p.y, mask.size.y), nearest(p.z, mask.size.z)));
        const bool included = (inside(p, mask.size) && fabsf(value) > 0) != is_lesion;
        float& weight = out[size.row(y, z) + x];
        weight = included && (!intersect || weight > 0) ? 1.0f : 0.0f;
    }
};

// A scan's optional masks, each on any grid. A voxel is used where `mask` is non-zero and `lesion_mask` is zero.
struct Masks {
    std::optional<Volume> mask, lesion_mask;
    explicit operator bool() const { return mask || lesion_mask; }
};

// Returns 1 where a voxel of `like` is used and 0 where it is masked.
template <class Exec>
Image read_masks(Exec& exec, const Masks& masks, const Image& like) {
    const Image image = new_image(exec, like.size, like.to_world);
    auto read_mask = [&](const Volume& mask, bool is_lesion, bool intersect) {
        const Map to_mask = (mask.to_world.inverse() * like.to_world).single();
        with_type(mask.type, [&](auto t) {
            using T = decltype(t);
            exec.for_each(image.size,
                          ReadMask<T>{mask.as<const T>(), to_mask, is_lesion, intersect, image.size, image.data()});
        });
    };
    if (masks.mask) read_mask(*masks.mask, false, false);
    if (masks.lesion_mask) read_mask(*masks.lesion_mask, true, masks.mask.has_value());
    return image;
}

// Overwrites the mask in `values` with `image`, or with `background` where the mask is 0.
struct ApplyMask {
    Voxels image;
    float background;
    float* values;
    HSG_HD void operator()(int x, int y, int z) const {
        float& value = values[image.size.row(y, z) + x];
        value = value > 0 ? image.at(x, y, z) : background;
    }
};

// The window of the unmasked voxels of `preview`, so that a bright lesion doesn't darken the tissue.
template <class Exec>
Window find_masked_window(Exec& exec, const Image& preview, const Masks& masks, const Window& unmasked) {
    const Image masked = read_masks(exec, masks, preview);
    const float background = std::isnan(unmasked.padding) ? unmasked.low : unmasked.padding;
    exec.for_each(preview.size, ApplyMask{preview.voxels(), background, masked.data()});
    try {
        return find_window(exec, masked, "");
    } catch (const BadInput&) {
        return unmasked;  // the masks leave no foreground, which check_masks reports
    }
}

// Bins the voxels above a threshold by their position along a direction.
struct ProfileBin {
    Voxels image;
    Window window;
    float threshold;
    Vec along, up;
    float offset, up_offset;  // voxels with up . index + up_offset < 0 are left out
    int bins;
    HSG_HD int operator()(int x, int y, int z) const {
        const Vec p = vec(x, y, z);
        const bool counts = (window(image.at(x, y, z)) > threshold) & (dot(up, p) + up_offset >= 0);
        return counts ? int(clamp(dot(along, p) + offset, 0.0f, float(bins - 1))) : -1;
    }
};

// The first and last bins of a profile once `trim` of its mass is dropped from each end.
inline std::array<int, 2> occupied(const std::vector<int64_t>& counts, double trim) {
    const double dropped = trim * double(total(counts));
    int first = 0, last = int(counts.size()) - 1;
    for (int64_t sum = counts[first]; first < last && double(sum) <= dropped;) sum += counts[++first];
    for (int64_t sum = counts[last]; last > first && double(sum) <= dropped;) sum += counts[--last];
    return {first, last};
}

// How many voxels of each slice along `axis` exceed `threshold`.
template <class Exec>
std::vector<int64_t> slice_areas(Exec& exec, const Image& image, int axis, const Window& window, float threshold) {
    const int bins = image.size[axis];
    const ProfileBin bin{image.voxels(), window, threshold, vec(axis == 0, axis == 1, axis == 2), {}, 0.5f, 0, bins};
    return exec.histogram(image.size, bins, bin);
}

// Finds the window on a lattice about 4 mm apart, and crops `volume` to what rises above the background there.
template <class Exec>
Window window_and_crop(Exec& exec, Volume& volume, const Masks& masks, const char* subject) {
    Volume lattice = volume;
    int step[3];
    for (int a = 0; a < 3; ++a) {
        step[a] = int(clamp(4.3 / volume.to_world.spacing(a), 1.0, larger(volume.shape[a] / 40.0, 1.0)));
        lattice.slice(a, 0, (volume.shape[a] + step[a] - 1) / step[a], step[a]);
    }
    const Image preview = new_image(exec, lattice.size(), lattice.to_world);
    with_type(volume.type, [&](auto t) {
        using T = decltype(t);
        exec.for_each(preview.size, ReadRaw<T>{lattice.as<const T>(), preview.data()});
    });
    Window window = find_window(exec, preview, subject);
    if (masks) window = find_masked_window(exec, preview, masks, window);
    for (int a = 0; a < 3; ++a) {
        const auto [first, last] = occupied(slice_areas(exec, preview, a, window, 0.02f), 0);
        // The margin holds what the lattice missed, and the blur of the coarsest level.
        const int margin = larger(3 * step[a], 4);
        const int start = larger(first * step[a] - margin, 0),
                  end = smaller(last * step[a] + margin + 1, volume.shape[a]);
        volume.slice(a, start, end - start);
    }
    return window;
}

template <class Exec>
Image read_windowed(Exec& exec, const Volume& volume, const Window& window) {
    const Image image = new_image(exec, volume.size(), volume.to_world);
    const bool swapped = std::abs(volume.strides[2]) < std::abs(volume.strides[1]);
    const Extent visit = swapped ? Extent{image.size.x, image.size.z, image.size.y} : image.size;
    with_type(volume.type, [&](auto t) {
        using T = decltype(t);
        const Strided<const T> from = volume.as<const T>();
        if (from.stride.x == 1) exec.for_each(visit, ReadWindowed<T, 1>{from, window, image.data(), swapped});
        else if (from.stride.x == -1) exec.for_each(visit, ReadWindowed<T, -1>{from, window, image.data(), swapped});
        else exec.for_each(visit, ReadWindowed<T, 0>{from, window, image.data(), swapped});
    });
    return image;
}

}  // namespace hsg
