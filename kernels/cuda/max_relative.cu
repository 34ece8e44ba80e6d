// Fused max-relative: one pass reads x and writes both halves of the output.
#include "../ops/max_relative.h"
#include "operators.h"

namespace hsg::ops {

// An axis in the order 0, k, 2k, ..., 1, 1 + k, ..., which puts a voxel's neighbours next to it. Some places are empty.
struct NeighbourOrder {
    cuda::Divisor group;
    int k;

    explicit NeighbourOrder(Axis axis) : group(axis.tabled() ? 1 : axis.rolls), k(axis.tabled() ? axis.n : axis.k) {}
    int places() const { return group.value() * k; }
    HSG_HD int operator()(uint32_t place) const {
        const int member = group.split(place);
        return int(place) < k ? int(place) + member * k : INT32_MAX;
    }
};

// A block takes voxels that are each other's neighbours, so most of their reads hit its L1 cache. One warp runs along
// a row, through the channels too if they are last.
struct Tiling {
    static constexpr int kWarp = 32, kMostWarps = 24, kFewestWarps = 8;
    NeighbourOrder order[3];
    cuda::Divisor inner_channels, tiles[3], outer_channels;
    dim3 blocks, threads;

    template <class N>
    explicit Tiling(const N& n) : order{NeighbourOrder(n.axes[0]), NeighbourOrder(n.axes[1]), NeighbourOrder(n.axes[2])} {
        (n.x.channels_last() ? inner_channels : outer_channels) = n.x.channels;
        const int across = smaller(order[0].group.value(), kMostWarps / order[1].group.value());
        int down = order[1].group.value();
        while (across * down < kFewestWarps && down < order[1].places()) down *= 2;
        threads = dim3(kWarp, down, across);
        tiles[0] = cuda::blocks_for(order[0].places(), across), tiles[1] = cuda::blocks_for(order[1].places(), down);
        tiles[2] = cuda::blocks_for(int64_t(order[2].places()) * inner_channels.value(), kWarp);
        blocks = dim3(unsigned(n.x.batch) * outer_channels.value() * tiles[0].value() * tiles[1].value() * tiles[2].value());
    }

    // This thread's index, if it has one.
    __device__ bool find(const int size[3], Index& at) const {
        uint32_t block = blockIdx.x;
        uint32_t along = tiles[2].split(block) * kWarp + threadIdx.x;
        at.p[1] = order[1](tiles[1].split(block) * blockDim.y + threadIdx.y);
        at.p[0] = order[0](tiles[0].split(block) * blockDim.z + threadIdx.z);
        at.c = inner_channels.split(along) + outer_channels.split(block);
        at.p[2] = order[2](along);
        at.n = int(block);
        return at.p[0] < size[0] && at.p[1] < size[1] && at.p[2] < size[2];
    }
};

struct ScanStarts {
    Numbering along[3];
};

// Fills the tables of the axes that have them. blockIdx.y is the axis.
template <class T, int W, class Item>
__global__ void __launch_bounds__(kThreads, 1) max_relative_scan(const Neighbours<Pack<T, W>, Item> neighbours, const ScanStarts starts) {
    Index start;
    if (blockIdx.y == 0 && starts.along[0].find(start)) neighbours.template scan<0>(start);
    if (blockIdx.y == 1 && starts.along[1].find(start)) neighbours.template scan<1>(start);
    if (blockIdx.y == 2 && starts.along[2].find(start)) neighbours.template scan<2>(start);
}

template <class T, int W>
__global__ void __launch_bounds__(Tiling::kWarp * Tiling::kMostWarps, 1)
    max_relative_forward(const MaxRelative<T, W> op, const Tiling tiling) {
    Index at;
    if (tiling.find(op.neighbours.x.size, at)) op(at);
}

template <int W>
__global__ void __launch_bounds__(Tiling::kWarp * Tiling::kMostWarps, 1)
    max_relative_backward(const MaxRelativeBackward<W, AtomicAdd> op, const Tiling tiling) {
    Index at;
    if (tiling.find(op.neighbours.x.size, at)) op(at);
}

namespace {

template <class T, int W, class Item>
void fill_tables(const Neighbours<Pack<T, W>, Item>& neighbours, cudaStream_t stream) {
    const auto& x = neighbours.x;
    ScanStarts starts;
    unsigned blocks = 0;
    for (int a = 0; a < 3; ++a) {
        if (!neighbours.axes[a].tabled()) continue;
        int sides[3] = {x.size[0], x.size[1], x.size[2]};
        sides[a] = neighbours.axes[a].k;
        starts.along[a] = Numbering(x.batch, x.channels, sides, x.channels_last());
        blocks = larger(blocks, starts.along[a].blocks());
    }
    if (blocks) cuda::launch(max_relative_scan<T, W, Item>, dim3(blocks, 3), kThreads, stream, neighbours, starts);
}

template <class T, int W, class Op>
void run(void (*kernel)(Op, Tiling), const Op& op, cudaStream_t stream) {
    fill_tables<T, W>(op.neighbours, stream);
    const Tiling tiling(op.neighbours);
    cuda::launch(kernel, tiling.blocks, tiling.threads, stream, op, tiling);
}

template <class T, int... Widths>
void forward(const MaxRelativeCall& call, cudaStream_t stream) {
    with_width<Widths...>([&](int width) { return call.fits(width); }, [&](auto width) {
        constexpr int W = decltype(width)::value;
        run<T, W>(max_relative_forward<T, W>, call.forward<T, W>(), stream);
    });
}

void backward(const MaxRelativeCall& call, cudaStream_t stream) {
    with_width<4>([&](int width) { return call.fits(width); }, [&](auto width) {
        constexpr int W = decltype(width)::value;
        run<float, W>(max_relative_backward<W>, call.backward<W, AtomicAdd>(), stream);
    });
}

}  // namespace
}  // namespace hsg::ops

using namespace hsg::ops;
using hsg::cuda::Queue;

extern "C" int64_t hsgk_max_relative_workspace(const hsgk_tensor* x, int64_t k, int32_t backward) {
    return x ? workspace_bytes(*x, k, backward) : 0;
}

extern "C" hsgk_status hsgk_max_relative(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                         const hsgk_tensor* out, void* workspace, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        const MaxRelativeCall call(x, k, out, nullptr, workspace);
        if (x->precision == HSGK_FP16) forward<__half, 8, 4, 2>(call, queue.stream);
        else forward<float, 4>(call, queue.stream);
    });
}

extern "C" hsgk_status hsgk_max_relative_backward(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                                  const hsgk_tensor* gradient, const hsgk_tensor* to_x, void* workspace,
                                                  hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        backward(MaxRelativeCall(x, k, gradient, &checked(to_x, "to_x"), workspace), queue.stream);
    });
}
