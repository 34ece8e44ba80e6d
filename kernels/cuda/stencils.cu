// Inference-only layers that read a voxel's neighbours: upsampling, the local mean, and the derivatives of a field.
#include "inference_api.h"
#include "operators.h"

namespace hsg::ops {

template <class Op>
__global__ void __launch_bounds__(kThreads, 1) apply_stencil(const Op op, const Numbering numbering) {
    Index at;
    if (numbering.find(at)) op(at);
}

template <class T, int W>
struct Upsample {
    View<const Pack<T, W>> x;
    View<Pack<T, W>> out;

    HSG_HD void operator()(const Index& at) const {
        // An output voxel lies a quarter of a cell from its nearest input cell, towards the second nearest.
        int offsets[3][2];
        HSG_UNROLL
        for (int a = 0; a < 3; ++a) {
            const int nearest = at.p[a] / 2, second = clamp(nearest + (at.p[a] % 2 ? 1 : -1), 0, x.size[a] - 1);
            offsets[a][0] = nearest * x.stride[a], offsets[a][1] = second * x.stride[a];
        }
        Lanes<float, W> sum{};
        HSG_UNROLL
        for (int corner = 0; corner < 8; ++corner) {
            const int i = corner / 4, j = corner / 2 % 2, k = corner % 2;
            const Pack<T, W> values = x.channel(at.n, at.c)[offsets[0][i] + offsets[1][j] + offsets[2][k]];
            sum = sum + widened(values) * float((3 - 2 * i) * (3 - 2 * j) * (3 - 2 * k) / 64.0);
        }
        narrow(out[at], sum);
    }
};

struct SubtractLocalMean {
    View<const float> x;
    View<float> out;

    HSG_HD void operator()(const Index& at) const {
        auto is_inside = [&](int axis, int step) { return unsigned(at.p[axis] + step) < unsigned(x.size[axis]); };
        const float* centre = &x[at];
        float sum = 0, count = 0;
        HSG_UNROLL
        for (int neighbour = 0; neighbour < 27; ++neighbour) {
            const int step[3] = {neighbour / 9 - 1, neighbour / 3 % 3 - 1, neighbour % 3 - 1};
            if (is_inside(0, step[0]) & is_inside(1, step[1]) & is_inside(2, step[2])) sum += centre[x.offset(step)], ++count;
        }
        out[at] = *centre - sum / count;
    }
};

HSG_HD Vec load_vector(const View<const float>& field, const float* first) {
    return {first[0], first[field.channel_stride], first[2 * field.channel_stride]};
}

// The central difference of a three-channel field along `axis`. The border repeats.
HSG_HD Vec compute_derivative(const View<const float>& field, const Index& at, int axis) {
    const float* centre = &field[at];
    const int forward = at.p[axis] + 1 < field.size[axis] ? field.stride[axis] : 0, backward = at.p[axis] ? field.stride[axis] : 0;
    return 0.5f * (load_vector(field, centre + forward) - load_vector(field, centre - backward));
}

struct ComposeFirstOrder {
    View<const float> field, step;
    View<float> out;

    HSG_HD void operator()(const Index& at) const {
        const Vec s = load_vector(step, &step[at]);
        const Vec sum = load_vector(field, &field[at]) + s + s.x * compute_derivative(field, at, 0) +
                        s.y * compute_derivative(field, at, 1) + s.z * compute_derivative(field, at, 2);
        float* first = &out[at];
        first[0] = sum.x, first[out.channel_stride] = sum.y, first[2 * out.channel_stride] = sum.z;
    }
};

struct ComputeDeterminant {
    View<const float> field;
    View<float> out;

    HSG_HD void operator()(const Index& at) const {
        auto get_column = [&](int axis) { return compute_derivative(field, at, axis) + vec(axis == 0, axis == 1, axis == 2); };
        out[at] = dot(get_column(0), cross(get_column(1), get_column(2)));
    }
};

namespace {

// Runs op at each voxel of op.out, for its first `channels` channels.
template <class Op>
void launch_stencil(const Op& op, int channels, cudaStream_t stream) {
    const Numbering numbering(op.out.batch, channels, op.out.size, op.out.channels_last());
    cuda::launch(apply_stencil<Op>, numbering.blocks(), kThreads, stream, op, numbering);
}

template <class T, int Widest>
void launch_upsample(const hsgk_tensor& x, const hsgk_tensor& out, cudaStream_t stream) {
    with_width<Widest>([&](int width) { return packs({&x, &out}, kChannelAxis, width); }, [&](auto width) {
        constexpr int W = decltype(width)::value;
        const Upsample<T, W> op{view<const Pack<T, W>>(x, kChannelAxis, W), view<Pack<T, W>>(out, kChannelAxis, W)};
        launch_stencil(op, op.out.channels, stream);
    });
}

// Checks that `tensor` is FP32, with `channels` channels and the batch and size of `like`.
template <class T>
View<T> view_fp32(const hsgk_tensor* tensor, const char* name, int64_t channels, const hsgk_tensor& like) {
    require(checked(tensor, name).precision == HSGK_FP32 && has_shape(*tensor, channels, like), name,
            "the tensor is not FP32, or has the wrong shape");
    return view<T>(*tensor);
}

}  // namespace
}  // namespace hsg::ops

using namespace hsg::ops;
using hsg::cuda::Queue;

extern "C" hsgk_status hsgk_upsample(const hsgk_context* context, const hsgk_tensor* x, const hsgk_tensor* out, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        hsgk_tensor expected = checked(x, "x");
        for (int axis = 2; axis < 5; ++axis) expected.shape[axis] *= 2;
        hsg::require(checked(out, "out").precision == x->precision && has_shape(*out, x->shape[kChannelAxis], expected), "out",
                     "out must have the type and channels of x, and twice its size");
        if (x->precision == HSGK_FP16) launch_upsample<__half, 8>(*x, *out, queue.stream);
        else launch_upsample<float, 4>(*x, *out, queue.stream);
    });
}

extern "C" hsgk_status hsgk_subtract_local_mean(const hsgk_context* context, const hsgk_tensor* x, const hsgk_tensor* out,
                                                hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        const int channels = int(checked(x, "x").shape[kChannelAxis]);
        const SubtractLocalMean op{view_fp32<const float>(x, "x", channels, *x), view_fp32<float>(out, "out", channels, *x)};
        launch_stencil(op, channels, queue.stream);
    });
}

extern "C" hsgk_status hsgk_compose_first_order(const hsgk_context* context, const hsgk_tensor* field, const hsgk_tensor* step,
                                                const hsgk_tensor* out, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        const hsgk_tensor& like = checked(field, "field");
        const ComposeFirstOrder op{view_fp32<const float>(field, "field", 3, like), view_fp32<const float>(step, "step", 3, like),
                                   view_fp32<float>(out, "out", 3, like)};
        launch_stencil(op, 1, queue.stream);
    });
}

extern "C" hsgk_status hsgk_compute_determinant(const hsgk_context* context, const hsgk_tensor* field, const hsgk_tensor* out,
                                                hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        const hsgk_tensor& like = checked(field, "field");
        const ComputeDeterminant op{view_fp32<const float>(field, "field", 3, like), view_fp32<float>(out, "out", 1, like)};
        launch_stencil(op, 1, queue.stream);
    });
}
