// Reads an image through a field.
#pragma once

#include <limits>
#include <type_traits>

#include "field.h"

namespace hsg {

// From a voxel of the field to an index of the image.
struct Lookup {
    FieldView field;
    Map from_index, from_world;
    HSG_HD Vec operator()(int x, int y, int z) const {
        return from_index(vec(x, y, z)) + from_world.linear(field.at(x, y, z));
    }
};

inline Lookup make_lookup(const Field& field, const Volume& image) {
    const Affine to_index = image.to_world.inverse();
    return {field.view(), (to_index * field.grid.to_world).single(), to_index.single()};
}

template <class T>
struct ResampleLinear {
    Lookup lookup;
    Strided<const T> image;
    float background;
    Strided<float> out;

    struct ZeroIfMissing {
        HSG_HD float operator()(T value) const { return finite(float(value)) ? float(value) : 0.0f; }
    };
    struct OneIfPresent {
        HSG_HD float operator()(T value) const { return finite(float(value)) ? 1.0f : 0.0f; }
    };
    // Interpolates the finite corners alone. Returns `background` if they carry less than half of the weight.
    template <int N>
    HSG_HD float blend_finite(const Corners<N, T>& corners, const Cells<N>& cells, int i) const {
        const float weight = corners.blend(i, cells, OneIfPresent{}).value;
        return weight >= 0.5f ? corners.blend(i, cells, ZeroIfMissing{}).value / weight : background;
    }
    template <int N>
    HSG_HD void run(int x, int y, int z) const {
        Cells<N> cells;
        int keep[N];
        for (int i = 0; i < N; ++i) {
            const Vec p = lookup(x + i, y, z);
            cells.set(i, p, image), keep[i] = inside(p, image.size);
        }
        const Corners<N, T> corners(cells, image);
        float values[N];
        int has_missing = 0;
        for (int i = 0; i < N; ++i) {
            const float value = corners.blend(i, cells).value;
            values[i] = keep[i] ? value : background;
            has_missing |= keep[i] & !finite(value);
        }
        if (!std::is_integral<T>::value && has_missing) {
            for (int i = 0; i < N; ++i)
                if (keep[i] && !finite(values[i])) values[i] = blend_finite(corners, cells, i);
        }
        for (int i = 0; i < N; ++i) out(x + i, y, z) = values[i];
    }
    HSG_HD void operator()(int x, int y, int z) const { run<1>(x, y, z); }
};

// Copies bits, so that no label is ever rounded.
template <class Bits>
struct ResampleNearest {
    Lookup lookup;
    Strided<const Bits> image;
    Bits background;
    Strided<Bits> out;
    template <int N>
    HSG_HD void run(int x, int y, int z) const {
        int offset[N];
        for (int i = 0; i < N; ++i) {
            const Vec p = lookup(x + i, y, z);
            offset[i] = inside(p, image.size) ? image.nearest_offset(p) : INT32_MIN;
        }
        for (int i = 0; i < N; ++i) out(x + i, y, z) = offset[i] == INT32_MIN ? background : image.data[offset[i]];
    }
    HSG_HD void operator()(int x, int y, int z) const { run<1>(x, y, z); }
};

template <class T>
using BitsOf = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;

template <class Exec>
void resample(Exec& exec, const Volume& source, const Field& given, bool nearest, double background,
              const hsgk_volume* target) {
    const Volume image = source.transposed(source.memory_order());
    const Volume out = output_like(given, target, nearest ? image.type : HSGK_FLOAT32);
    const Field field = given.in_memory_order();
    const Lookup lookup = make_lookup(field, image);
    with_type(image.type, [&](auto value) {
        using T = decltype(value);
        using Bits = BitsOf<T>;
        if (!nearest) {
            require(!(std::fabs(background) >= 1e38), "", "the background must be a finite number or NaN");
            return exec.for_each(out.size(),
                                 ResampleLinear<T>{lookup, image.as<const T>(), float(background), out.as<float>()});
        }
        using Limits = std::numeric_limits<T>;
        require(
            !Limits::is_integer || (background >= double(Limits::lowest()) && background < double(Limits::max()) + 1),
            "", "the background doesn't fit the image's voxel type");
        value = T(background);
        Bits bits;
        std::memcpy(&bits, &value, sizeof bits);
        exec.for_each(out.size(), ResampleNearest<Bits>{lookup, image.as<const Bits>(), bits, out.as<Bits>()});
    });
}

}  // namespace hsg
