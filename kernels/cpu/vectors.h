// Vectors of floats as wide as the CPU's, for the convolutions. Include this first: it turns on fused multiply-adds,
// which double their speed, and which the other kernels go without.
#pragma once

// Between the two macros every function is inlined, to take its caller's instruction set. GCC's `flatten` does that
// itself, but clang's goes only one call deep.
#if defined(__clang__)
#pragma clang fp contract(fast)
#define HSG_INLINE_ALL_BEGIN _Pragma("clang attribute push(__attribute__((always_inline)), apply_to = function)")
#define HSG_INLINE_ALL_END _Pragma("clang attribute pop")
#else
#pragma GCC optimize("fp-contract=fast")
#define HSG_INLINE_ALL_BEGIN
#define HSG_INLINE_ALL_END
#endif
#pragma GCC diagnostic ignored "-Wpsabi"  // vectors are passed only to inlined functions

#include "../core/base.h"
#include "machine.h"

namespace hsg::cpu {

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

template <class V>
HSG_HD V load(const float* from) {
    V value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class V, int N>
HSG_HD void load(const float* from, size_t step, V (&values)[N]) {
    HSG_UNROLL
    for (int n = 0; n < N; ++n) values[n] = load<V>(from + n * step);
}

template <class V>
HSG_HD void store(float* to, const V& value) {
    std::memcpy(to, &value, sizeof value);
}

template <class V, int N>
HSG_HD void store(float* to, size_t step, const V (&values)[N]) {
    HSG_UNROLL
    for (int n = 0; n < N; ++n) store(to + n * step, values[n]);
}

// A vector type, and `run(body)`, which compiles the body with the instructions that suit it.
struct Portable {
    using Vector = float __attribute__((vector_size(16)));
    template <class F>
    static void run(const F& body) {
        run_portable(body);
    }
};
#if defined(__x86_64__)
struct Avx2 {
    using Vector = float __attribute__((vector_size(32)));
    template <class F>
    static void run(const F& body) {
        run_avx2(body);
    }
};
struct Avx512 {
    using Vector = float __attribute__((vector_size(64)));
    template <class F>
    static void run(const F& body) {
        run_avx512(body);
    }
};
#endif

// Calls `use` with one of the three.
template <class F>
auto with_widest(F use) {
#if defined(__x86_64__)
    if (best_isa() == Isa::avx512) return use(Avx512{});
    if (best_isa() == Isa::avx2) return use(Avx2{});
#endif
    return use(Portable{});
}

}  // namespace hsg::cpu
