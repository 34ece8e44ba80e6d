// What every per-voxel step is built from. Everything here compiles for the host and for a CUDA device.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__CUDACC__)
#define HSG_HD __host__ __device__ __forceinline__
#else
#define HSG_HD inline __attribute__((always_inline))
#endif

// HSG_INDEPENDENT: the next loop's iterations may run as vector lanes. HSG_UNROLL: its trip count is a small constant.
#if defined(__CUDA_ARCH__)
#define HSG_INDEPENDENT _Pragma("unroll 4")  // enough loads in flight; unrolled whole, a patch spills its registers
#define HSG_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define HSG_INDEPENDENT
#define HSG_UNROLL
#elif defined(__clang__)
#define HSG_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define HSG_UNROLL _Pragma("unroll")
#else
#define HSG_INDEPENDENT _Pragma("GCC ivdep")
#define HSG_UNROLL _Pragma("GCC unroll 16")
#endif

namespace hsg {

#if defined(__CUDA_ARCH__)
constexpr bool kOnDevice = true;
#else
constexpr bool kOnDevice = false;
#endif

// A box of indices. x varies fastest wherever a buffer is dense.
struct Extent {
    int x, y, z;
    HSG_HD int operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
    HSG_HD int64_t count() const { return int64_t(x) * y * z; }
    HSG_HD int64_t row(int j, int k) const { return (int64_t(k) * y + j) * x; }
};

struct Vec {
    float x, y, z;
};
HSG_HD Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
HSG_HD Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
HSG_HD Vec operator*(float s, Vec a) { return {s * a.x, s * a.y, s * a.z}; }
HSG_HD float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
HSG_HD Vec cross(Vec a, Vec b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }
HSG_HD Vec vec(int x, int y, int z) { return {float(x), float(y), float(z)}; }

// An affine map in single precision, by columns. Chains are multiplied out in double first (see Affine).
struct Map {
    Vec x, y, z, origin;
    HSG_HD Vec linear(Vec v) const { return v.x * x + (v.y * y + v.z * z); }
    HSG_HD Vec operator()(Vec p) const { return p.x * x + (p.y * y + (p.z * z + origin)); }
};

// One term of a sum of N quantities.
template <int N>
struct Terms {
    float v[N];
};

// Written as comparisons, these become single vector instructions; a NaN in `a` gives `b`.
template <class T>
HSG_HD T larger(T a, T b) {
    return a > b ? a : b;
}
template <class T>
HSG_HD T smaller(T a, T b) {
    return a < b ? a : b;
}
template <class T>
HSG_HD T clamp(T value, T low, T high) {
    return smaller(larger(value, low), high);
}

HSG_HD float mix(float a, float b, float t) { return a + t * (b - a); }
HSG_HD Vec mix(Vec a, Vec b, float t) { return a + t * (b - a); }
HSG_HD bool finite(float value) { return fabsf(value) <= 3.4028234e38f; }

// Sums term(i) over i < Count in 16 fixed lanes, so that every instruction set rounds alike.
template <int N, int Count, class F>
HSG_HD Terms<N> lane_sum(F term) {
#if defined(HSG_ONE_LANE)  // a GPU's thread has no vectors, and too few registers for 16 lanes
    Terms<N> total{};
    HSG_INDEPENDENT
    for (int i = 0; i < Count; ++i) {
        const Terms<N> t = term(i);
        for (int n = 0; n < N; ++n) total.v[n] += t.v[n];
    }
#else
    static_assert(Count % 16 == 0, "whole vectors only");
    float lanes[N][16] = {};
    for (int start = 0; start < Count; start += 16) {
        HSG_INDEPENDENT
        for (int lane = 0; lane < 16; ++lane) {
            const Terms<N> t = term(start + lane);
            HSG_UNROLL
            for (int n = 0; n < N; ++n) lanes[n][lane] += t.v[n];
        }
    }
    Terms<N> total;
    for (int n = 0; n < N; ++n) {
        float four[4];
        for (int i = 0; i < 4; ++i) four[i] = (lanes[n][i] + lanes[n][i + 8]) + (lanes[n][i + 4] + lanes[n][i + 12]);
        total.v[n] = (four[0] + four[2]) + (four[1] + four[3]);
    }
#endif
    return total;
}

// A thread group shares the samples of one list item: it is a warp under nvcc, and one thread under a host compiler.
#if defined(__CUDACC__)
constexpr int kGroupSize = 32;
#else
constexpr int kGroupSize = 1;
#endif

// Returns the sum of `terms` over the caller's thread group. Every thread of the group must call it.
template <int N>
HSG_HD Terms<N> sum_over_group(Terms<N> terms) {
#if defined(__CUDA_ARCH__)
    HSG_UNROLL
    for (int distance = kGroupSize / 2; distance; distance /= 2)
        for (int n = 0; n < N; ++n) terms.v[n] += __shfl_xor_sync(~0u, terms.v[n], distance);
#endif
    return terms;
}

}  // namespace hsg
