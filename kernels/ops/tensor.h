// Strided (N, C, X, Y, Z) tensors, and how to read them in packs.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "../core/volume.h"
#include "api.h"
#include "pack.h"

namespace hsg::ops {

struct Index {
    int n, c, p[3];
};

template <class T>
struct View {
    T* data;
    int64_t batch_stride;
    int batch, channels, size[3], channel_stride, stride[3];

    HSG_HD int offset(const int p[3]) const { return p[0] * stride[0] + p[1] * stride[1] + p[2] * stride[2]; }
    HSG_HD T* channel(int n, int c) const { return data + n * batch_stride + c * channel_stride; }
    HSG_HD T& operator[](const Index& i) const { return channel(i.n, i.c)[offset(i.p)]; }
    HSG_HD bool channels_last() const { return channels > 1 && channel_stride == 1; }
};

constexpr int kChannelAxis = 1, kLastAxis = 4;

// A tensor whose offsets within one sample fit an int.
inline const hsgk_tensor& checked(const hsgk_tensor* tensor, const char* name) {
    require(tensor, name, "the tensor is a null pointer");
    require(tensor->precision == HSGK_FP32 || tensor->precision == HSGK_FP16, name, "the tensor is not FP32 or FP16");
    double elements = 1, reach = 0;
    for (int axis = 0; axis < 5; ++axis) {
        require(tensor->shape[axis] > 0, name, "the tensor is empty");
        require(tensor->strides[axis] >= 0, name, "the tensor has a negative stride");
        elements *= tensor->shape[axis];
        if (axis) reach += double(tensor->shape[axis] - 1) * tensor->strides[axis];
    }
    require(tensor->data, name, "the tensor's data is a null pointer");
    require(elements <= INT32_MAX && reach < INT32_MAX, name, "the tensor has more than 2^31 - 1 elements");
    return *tensor;
}

inline bool has_shape(const hsgk_tensor& tensor, int64_t channels, const hsgk_tensor& like) {
    for (int axis = 0; axis < 5; ++axis)
        if (tensor.shape[axis] != (axis == kChannelAxis ? channels : like.shape[axis])) return false;
    return true;
}

inline bool same_layout(const hsgk_tensor& a, const hsgk_tensor& b) {
    for (int axis = 0; axis < 5; ++axis)
        if (a.shape[axis] != b.shape[axis] || (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis])) return false;
    return a.precision == b.precision;
}

// Whether each tensor can be read as aligned packs of `width` elements along `axis`.
inline bool packs(std::initializer_list<const hsgk_tensor*> tensors, int axis, int width) {
    for (const hsgk_tensor* t : tensors) {
        if (!t) continue;
        const int bytes = width * (t->precision == HSGK_FP16 ? 2 : 4);
        if (t->strides[axis] != 1 || t->shape[axis] % width || reinterpret_cast<uintptr_t>(t->data) % bytes) return false;
        for (int other = 0; other < 5; ++other)
            if (other != axis && t->shape[other] > 1 && t->strides[other] % width) return false;
    }
    return true;
}

// The tensor in units of `width` elements along `axis`.
template <class T>
View<T> view(const hsgk_tensor& tensor, int axis = kChannelAxis, int width = 1) {
    auto size = [&](int a) { return int(tensor.shape[a] / (a == axis ? width : 1)); };
    auto step = [&](int a) { return size(a) == 1 ? 0 : tensor.strides[a] / (a == axis ? 1 : width); };
    return {static_cast<T*>(tensor.data), step(0),      size(0), size(1), {size(2), size(3), size(4)},
            int(step(1)),                 {int(step(2)), int(step(3)), int(step(4))}};
}

// Calls use(std::integral_constant<int, W>) with the first of the widths that fits(W), or else with 1.
template <int W, int... Narrower, class Fits, class Use>
void with_width(Fits fits, Use use) {
    if (fits(W)) return use(std::integral_constant<int, W>{});
    if constexpr (sizeof...(Narrower) > 0) with_width<Narrower...>(fits, use);
    else use(std::integral_constant<int, 1>{});
}

}  // namespace hsg::ops
