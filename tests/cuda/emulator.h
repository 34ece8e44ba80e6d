// Runs the .cu sources on a CPU, unchanged: the compiler is given this header first. It checks addresses and barriers,
// and says nothing about speed. The CUDA headers are NVIDIA's own, so every call meets its real prototype.
#pragma once

#define __shared__ static  // blocks run one at a time
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <functional>

#undef __launch_bounds__
#define __launch_bounds__(...)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

void __syncthreads();

template <class T>
void atomicAdd(T* target, T value) { *target += value; }

void emulate(dim3 blocks, dim3 threads, const std::function<void()>& thread);

#define HSG_LAUNCH(kernel, blocks, threads, stream, ...) emulate(blocks, threads, [&] { kernel(__VA_ARGS__); })
