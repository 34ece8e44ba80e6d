// The build gives each hsgk_ function another name here and in kernels/cuda, so that both sets fit in one library.
#include "kernels/cuda/executor.h"

using Executor = hsg::cuda::Executor;

#include "kernels.inc"

const hsg::library::Kernels hsg::library::kCudaKernels = kTable;
