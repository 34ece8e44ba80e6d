// What the two operators' kernels share: packs of halves, atomic sums, and which thread takes which element.
#pragma once

#include <cuda_fp16.h>

#include "../core/entry.h"
#include "../ops/tensor.h"
#include "divisor.h"
#include "launch.h"

namespace hsg::ops {

// Halves in pairs, as the GPU's registers hold them. Plain words, so that a copy is one vector load.
template <int W>
struct alignas(2 * W) Halves {
    uint32_t words[W / 2];

    HSG_HD __half2 pair(int i) const {
        __half2 value;
        memcpy(static_cast<void*>(&value), &words[i], sizeof value);
        return value;
    }
    template <class F>
    static HSG_HD Halves of(F pair) {
        Halves result;
        HSG_UNROLL
        for (int i = 0; i < W / 2; ++i) {
            const __half2 value = pair(i);
            memcpy(&result.words[i], &value, sizeof value);
        }
        return result;
    }
};

template <int W>
struct PackOf<__half, W> {
    using Type = std::conditional_t<W == 1, Lanes<__half, 1>, Halves<W>>;
};

template <int W>
HSG_HD Halves<W> lesser(const Halves<W>& a, const Halves<W>& b) {
    return Halves<W>::of([&](int i) { return __hmin2_nan(a.pair(i), b.pair(i)); });
}
HSG_HD Lanes<__half, 1> lesser(const Lanes<__half, 1>& a, const Lanes<__half, 1>& b) { return {{__hmin_nan(a[0], b[0])}}; }

template <int W>
HSG_HD Halves<W> operator-(const Halves<W>& a, const Halves<W>& b) {
    return Halves<W>::of([&](int i) { return __hsub2(a.pair(i), b.pair(i)); });
}

template <int W>
HSG_HD Lanes<float, W> widened(const Halves<W>& pack) {
    return each_lane<float, W>([&](int i) { return i % 2 ? __high2float(pack.pair(i / 2)) : __low2float(pack.pair(i / 2)); });
}

template <int W>
HSG_HD void narrow(Halves<W>& target, const Lanes<float, W>& values) {
    target = Halves<W>::of([&](int i) { return __floats2half2_rn(values[2 * i], values[2 * i + 1]); });
}

struct AtomicAdd {
    HSG_HD void operator()(float* target, float value) const {
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)  // not in nvcc's pass for the host, which never calls it
        atomicAdd(target, value);
#endif
    }
    template <int W>
    HSG_HD void operator()(Lanes<float, W>* target, const Lanes<float, W>& values) const {
        HSG_UNROLL
        for (int i = 0; i < W; ++i) (*this)(&target->v[i], values[i]);
    }
};

constexpr int kThreads = 256;

// Numbers a box of indices in the order of its memory, so that a warp reads and writes whole lines.
struct Numbering {
    cuda::Divisor inner_channels, size[3], outer_channels;
    uint32_t count = 0;

    Numbering() = default;
    Numbering(int batch, int channels, const int sides[3], bool channels_last)
        : inner_channels(channels_last ? channels : 1), size{sides[0], sides[1], sides[2]},
          outer_channels(channels_last ? 1 : channels), count(uint32_t(batch) * channels * sides[0] * sides[1] * sides[2]) {}

    unsigned blocks() const { return cuda::blocks_for(count, kThreads); }
    HSG_HD int channels() const { return inner_channels.value() * outer_channels.value(); }

    // This thread's index, if it has one.
    __device__ bool find(Index& at) const {
        uint32_t number = blockIdx.x * kThreads + threadIdx.x;
        if (number >= count) return false;
        at.c = inner_channels.split(number);
        HSG_UNROLL
        for (int a = 2; a >= 0; --a) at.p[a] = size[a].split(number);
        at.c += outer_channels.split(number);
        at.n = int(number);
        return true;
    }
};

}  // namespace hsg::ops
