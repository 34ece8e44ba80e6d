// What this machine offers: cores, vector instructions and memory.
#pragma once

#include <cstddef>

namespace hsg::cpu {

enum class Isa { portable, avx2, avx512 };

// The widest that the CPU has, unless HSG_ISA is "portable" or "avx2". Only the convolution uses AVX-512: loads bound
// the other kernels.
Isa best_isa();

// Each compiles the whole of `body`, inlined, for one instruction set.
template <class F>
__attribute__((flatten)) void run_portable(const F& body) {
    body();
}
#if defined(__x86_64__)
template <class F>
__attribute__((flatten, target("avx2,fma"))) void run_avx2(const F& body) {
    body();
}
template <class F>
__attribute__((flatten, target("avx512f,fma"))) void run_avx512(const F& body) {
    body();
}
#endif

template <class F>
void run_up_to_avx2([[maybe_unused]] Isa isa, const F& body) {
#if defined(__x86_64__)
    if (isa != Isa::portable) return run_avx2(body);
#endif
    run_portable(body);
}

// The cores that this process may use: its affinity, capped by its cgroups' CPU quota.
int available_cores();

// Uninitialised, for std::free. Throws std::bad_alloc.
void* allocate_bytes(size_t bytes);

}  // namespace hsg::cpu
