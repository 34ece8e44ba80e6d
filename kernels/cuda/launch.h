#pragma once

#include "runtime.h"

// The tests define this first, to run the kernels on a CPU.
#ifndef HSG_LAUNCH
#define HSG_LAUNCH(kernel, blocks, threads, stream, ...) kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__)
#endif

namespace hsg::cuda {

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, cudaStream_t stream, const Arguments&... arguments) {
    HSG_LAUNCH(kernel, blocks, threads, stream, arguments...);
    check(cudaGetLastError());
}

inline unsigned blocks_for(int64_t items, int per_block) { return unsigned((items + per_block - 1) / per_block); }

}  // namespace hsg::cuda
