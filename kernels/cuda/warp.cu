// Fused warp: trilinear, nearest, and upsample-and-compose, each from the displacement to the result in one pass.
#include "../ops/warp.h"
#include "operators.h"

namespace hsg::ops {

// A thread finds its cell once, and takes every share.channels()-th pack of channels there.
template <class T, int W>
__global__ void __launch_bounds__(kThreads, 1) warp_forward(const Warp<T, W> op, const Numbering share) {
    Index at;
    if (!share.find(at)) return;
    const Cell cell = op.sampler.locate(at.n, at.p);
    for (; at.c < op.out.channels; at.c += share.channels()) op(cell, at);
}

template <int W>
__global__ void __launch_bounds__(kThreads, 1) warp_backward_to_volume(const WarpBackward<W, AtomicAdd> op, const Numbering share) {
    Index at;
    if (!share.find(at)) return;
    const Cell cell = op.sampler.locate(at.n, at.p);
    for (; at.c < op.gradient.channels; at.c += share.channels()) op.scatter(cell, at);
}

template <int W>
__global__ void __launch_bounds__(kThreads, 1) warp_backward_to_field(const WarpBackward<W, AtomicAdd> op, const Numbering voxels) {
    Index at;
    if (voxels.find(at)) op.differentiate(op.sampler.locate(at.n, at.p), at);
}

namespace {

// A thread to each pack, or to every four single channels.
template <int W, class P>
Numbering share_out(const View<P>& result) {
    return {result.batch, W > 1 ? result.channels : (result.channels + 3) / 4, result.size, result.channels_last()};
}

template <class T, int Widest>
void forward(const WarpCall& call, cudaStream_t stream) {
    with_width<Widest>([&](int width) { return call.fits(width); }, [&](auto width) {
        constexpr int W = decltype(width)::value;
        const Warp<T, W> op = call.forward<T, W>();
        const Numbering share = share_out<W>(op.out);
        cuda::launch(warp_forward<T, W>, share.blocks(), kThreads, stream, op, share);
    });
}

void backward(const WarpCall& call, cudaStream_t stream) {
    with_width<4>([&](int width) { return call.fits(width); }, [&](auto width) {
        constexpr int W = decltype(width)::value;
        const WarpBackward<W, AtomicAdd> op = call.backward<W, AtomicAdd>();
        const Numbering share = share_out<W>(op.gradient), voxels(op.gradient.batch, 1, op.gradient.size, false);
        if (call.to_volume) cuda::launch(warp_backward_to_volume<W>, share.blocks(), kThreads, stream, op, share);
        if (call.to_field) cuda::launch(warp_backward_to_field<W>, voxels.blocks(), kThreads, stream, op, voxels);
    });
}

}  // namespace
}  // namespace hsg::ops

using namespace hsg::ops;
using hsg::cuda::Queue;

extern "C" hsgk_status hsgk_warp(const hsgk_context* context, const hsgk_tensor* volume, const hsgk_tensor* field,
                                 int32_t sampling, const hsgk_tensor* out, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        const WarpCall call(volume, field, sampling, out);
        if (volume->precision == HSGK_FP16) forward<__half, 8>(call, queue.stream);
        else forward<float, 4>(call, queue.stream);
    });
}

extern "C" hsgk_status hsgk_warp_backward(const hsgk_context* context, const hsgk_tensor* volume, const hsgk_tensor* field,
                                          int32_t sampling, const hsgk_tensor* gradient, const hsgk_tensor* to_volume,
                                          const hsgk_tensor* to_field, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        backward(WarpCall(volume, field, sampling, gradient).with_gradients(to_volume, to_field), queue.stream);
    });
}
