// From a displacement to a sample in one step, with no grid tensor. Coordinates and sums are FP32 whatever the values.
#pragma once

#include "tensor.h"

namespace hsg::ops {

// The eight voxels around a point. Corner j lies at offset + corner_offset(j), where bit 2 - a of j steps along axis a.
struct Cell {
    int offset;
    float t[3];
    bool inside[3];

    HSG_HD float side(int j, int a) const { return j >> (2 - a) & 1 ? t[a] : 1 - t[a]; }
    HSG_HD float weight(int j) const { return side(j, 0) * side(j, 1) * side(j, 2); }
};

// Says where each voxel of the field reads the volume.
template <class P>
struct Sampler {
    View<const P> volume;
    View<const float> field;
    int sampling;
    float scale, inverse_scale;  // of the field's grid to the volume's; 1 unless composing

    // An axis of one voxel has stride 0, so its second corner is its first.
    HSG_HD int corner_offset(int j) const {
        return (j >> 2 & 1) * volume.stride[0] + (j >> 1 & 1) * volume.stride[1] + (j & 1) * volume.stride[2];
    }

    HSG_HD Cell locate(int n, const int p[3]) const {
        const float* vector = field.channel(n, 0) + field.offset(p);
        Cell cell{};
        HSG_UNROLL
        for (int a = 0; a < 3; ++a) {
            float at = vector[a * field.channel_stride];
            if (sampling != HSGK_SAMPLE) at += float(p[a]);
            if (sampling == HSGK_COMPOSE) at = at * inverse_scale + (0.5f * inverse_scale - 0.5f);
            const int last = volume.size[a] - 1;
            cell.inside[a] = at > 0 && at < float(last);
            at = smaller(float(last), larger(0.f, at));  // keeps a NaN, which reaches the weights but not the address
            if (sampling == HSGK_WARP_NEAREST) at = rintf(at);
            const int low = smaller(int(larger(at, 0.f)), sampling == HSGK_WARP_NEAREST ? last : larger(last - 1, 0));
            cell.t[a] = at - float(low);
            cell.offset += low * volume.stride[a];
        }
        return cell;
    }
};

template <class T, int W>
struct Warp {
    using P = Pack<T, W>;
    Sampler<P> sampler;
    View<P> out;

    HSG_HD void operator()(const Cell& cell, const Index& at) const {
        const P* first = sampler.volume.channel(at.n, at.c) + cell.offset;
        Pack<float, W> sum;
        if (sampler.sampling == HSGK_WARP_NEAREST) {
            const float zero_or_nan = cell.t[0] + cell.t[1] + cell.t[2];
            sum = widened(P(*first)) - zero_or_nan;
        } else {
            sum = widened(P(*first)) * cell.weight(0);
            HSG_UNROLL
            for (int j = 1; j < 8; ++j) sum = sum + widened(P(first[sampler.corner_offset(j)])) * cell.weight(j);
        }
        if (W == 1 && sampler.sampling == HSGK_COMPOSE) sum = sum * sampler.scale + sampler.field[at];
        narrow(out[at], sum);
    }
};

// Add(target, value) accumulates a pack: atomically, wherever two threads can meet.
template <int W, class Add>
struct WarpBackward {
    using P = Pack<float, W>;
    Sampler<P> sampler;
    View<const P> gradient;
    P* to_volume;
    View<float> to_field;

    HSG_HD void scatter(const Cell& cell, const Index& at) const {
        P* first = to_volume + (sampler.volume.channel(at.n, at.c) - sampler.volume.data) + cell.offset;
        const P g = gradient[at];
        if (sampler.sampling == HSGK_WARP_NEAREST) return Add{}(first, g);
        HSG_UNROLL
        for (int j = 0; j < 8; ++j) Add{}(first + sampler.corner_offset(j), g * (sampler.scale * cell.weight(j)));
    }

    // The gradient to the field at one voxel, from all the channels. A clamped coordinate has none.
    HSG_HD void differentiate(const Cell& cell, Index at) const {
        P slopes[3] = {};
        const int channels = sampler.sampling == HSGK_WARP_NEAREST ? 0 : gradient.channels;
        for (at.c = 0; at.c < channels; ++at.c) {
            const P* first = sampler.volume.channel(at.n, at.c) + cell.offset;
            const P g = gradient[at];
            P edge[4], along[4];
            HSG_UNROLL
            for (int j = 0; j < 4; ++j) {
                const P low = first[sampler.corner_offset(2 * j)], high = first[sampler.corner_offset(2 * j + 1)];
                along[j] = high - low, edge[j] = low + along[j] * cell.t[2];
            }
            const auto blend = [](const P& a, const P& b, float t) { return a + (b - a) * t; };
            const float x = cell.t[0], y = cell.t[1];
            slopes[0] = slopes[0] + g * blend(edge[2] - edge[0], edge[3] - edge[1], y);
            slopes[1] = slopes[1] + g * blend(edge[1] - edge[0], edge[3] - edge[2], x);
            slopes[2] = slopes[2] + g * blend(blend(along[0], along[1], y), blend(along[2], along[3], y), x);
        }
        HSG_UNROLL
        for (int a = 0; a < 3; ++a) {
            at.c = a;
            float total = 0;
            HSG_UNROLL
            for (int i = 0; i < W; ++i) total += slopes[a][i];
            if (!cell.inside[a]) total = 0;
            to_field[at] = W == 1 && sampler.sampling == HSGK_COMPOSE ? total + gradient[at][0] : total;
        }
    }
};

// The checked arguments of either pass. `result` is the output or its gradient.
struct WarpCall {
    const hsgk_tensor &volume, &field, &result, *to_volume = nullptr, *to_field = nullptr;
    int sampling;

    WarpCall(const hsgk_tensor* values, const hsgk_tensor* vectors, int mode, const hsgk_tensor* out)
        : volume(checked(values, "volume")), field(checked(vectors, "field")), result(checked(out, "out")), sampling(mode) {
        require(mode >= HSGK_WARP && mode <= HSGK_COMPOSE, "sampling", "unknown kind of sampling");
        require(field.precision == HSGK_FP32 && field.shape[1] == 3 && field.shape[0] == volume.shape[0], "field",
                "the field must be FP32, with three channels and the volume's batch size");
        require(has_shape(result, volume.shape[1], field) && result.precision == volume.precision, "out",
                "the output must have the volume's type and channels, and the field's size");
        if (mode != HSGK_COMPOSE) return;
        require(volume.shape[1] == 3 && volume.precision == HSGK_FP32, "volume", "only FP32 fields can be composed");
        for (int axis = 2; axis < 5; ++axis)
            require(field.shape[axis] == scale() * volume.shape[axis], "field",
                    "the step's size must be the same multiple of the field's along each axis");
    }

    WarpCall& with_gradients(const hsgk_tensor* of_volume, const hsgk_tensor* of_field) {
        require(volume.precision == HSGK_FP32, "volume", "the backward pass is FP32");
        require(!of_volume || same_layout(checked(of_volume, "to_volume"), volume), "to_volume", "it must be like the volume");
        require(!of_field || (has_shape(checked(of_field, "to_field"), 3, field) && of_field->precision == HSGK_FP32),
                "to_field", "it must be like the field");
        to_volume = of_volume, to_field = of_field;
        return *this;
    }

    int64_t scale() const { return sampling == HSGK_COMPOSE ? field.shape[2] / volume.shape[2] : 1; }
    bool fits(int width) const { return packs({&volume, &result, to_volume}, kChannelAxis, width); }

    template <class P>
    Sampler<P> sampler(int width) const {
        return {view<const P>(volume, kChannelAxis, width), view<const float>(field), sampling, float(scale()), 1.f / scale()};
    }
    template <class T, int W>
    Warp<T, W> forward() const {
        return {sampler<Pack<T, W>>(W), view<Pack<T, W>>(result, kChannelAxis, W)};
    }
    template <int W, class Add>
    WarpBackward<W, Add> backward() const {
        using P = Pack<float, W>;
        return {sampler<P>(W), view<const P>(result, kChannelAxis, W), to_volume ? static_cast<P*>(to_volume->data) : nullptr,
                to_field ? view<float>(*to_field) : View<float>{}};
    }
};

}  // namespace hsg::ops
