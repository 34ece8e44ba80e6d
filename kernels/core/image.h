// Our own dense float images: trilinear sampling, and shrinking without aliasing.
#pragma once

#include <memory>

#include "affine.h"
#include "sampling.h"

namespace hsg {

// Each side is at least 2.
struct Voxels {
    const float* data;
    Extent size;

    HSG_HD Strided<const float> grid() const { return dense(data, size); }
    HSG_HD float at(int x, int y, int z) const { return data[size.row(y, z) + x]; }
    HSG_HD float closest(Vec p) const { return data[grid().nearest_offset(p)]; }
    HSG_HD float clamped(Vec p) const {
        Cells<1> cell;
        cell.set(0, p, grid());
        return Corners<1, float>(cell, grid()).blend(0, cell).value;
    }
    HSG_HD float or_zero(Vec p) const { return inside(p, size) ? clamped(p) : 0.0f; }
};

// An executor's memory, shared by its copies. On a GPU, only functors may read it.
template <class T>
using Buffer = std::shared_ptr<T>;

struct Image {
    Buffer<float> buffer;
    Extent size{};
    Affine to_world;

    explicit operator bool() const { return bool(buffer); }
    float* data() const { return buffer.get(); }
    Voxels voxels() const { return {buffer.get(), size}; }
};

template <class Exec>
Image new_image(Exec& exec, Extent size, const Affine& to_world) {
    return {exec.template allocate<float>(size.count()), size, to_world};
}

struct Value {
    Voxels values;
    HSG_HD Terms<1> operator()(int x, int y, int z) const { return {{values.at(x, y, z)}}; }
};

template <class Exec>
double sum_of(Exec& exec, const Voxels& values) {
    return exec.template sum<1>(values.size, Value{values})[0];
}

// Halves one axis with the binomial filter 1 3 3 1.
template <int Axis>
struct Halve {
    Voxels from;
    float* out;
    Extent size;
    HSG_HD void operator()(int x, int y, int z) const {
        out[size.row(y, z) + x] =
            0.125f * (tap(x, y, z, -1) + tap(x, y, z, 2)) + 0.375f * (tap(x, y, z, 0) + tap(x, y, z, 1));
    }
    HSG_HD float tap(int x, int y, int z, int k) const {
        const int i = clamp(2 * (Axis == 0 ? x : Axis == 1 ? y : z) + k, 0, from.size[Axis] - 1);
        return (from.data + from.size.row(Axis == 1 ? i : y, Axis == 2 ? i : z))[Axis == 0 ? i : x];
    }
};

template <int Axis, class Exec>
Image shrink_axis(Exec& exec, Image image, double widest) {
    while (2 * image.to_world.spacing(Axis) <= widest && image.size[Axis] >= 4) {
        Point scale{1, 1, 1}, shift{};
        scale[Axis] = 2, shift[Axis] = 0.5;
        auto side = [&](int a) { return a == Axis ? (image.size[a] + 1) / 2 : image.size[a]; };
        Image half = new_image(exec, {side(0), side(1), side(2)}, image.to_world * Affine::scaling(scale, shift));
        exec.for_each(half.size, Halve<Axis>{image.voxels(), half.data(), half.size});
        image = half;
    }
    return image;
}

// Halves each axis for as long as its voxels stay within `widest` millimetres.
template <class Exec>
Image shrink(Exec& exec, const Image& image, double widest) {
    return shrink_axis<0>(exec, shrink_axis<1>(exec, shrink_axis<2>(exec, image, widest), widest), widest);
}

}  // namespace hsg
