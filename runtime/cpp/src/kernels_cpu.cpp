#include "kernels/cpu/executor.h"

using Executor = hsg::cpu::Executor;

#include "kernels.inc"

const hsg::library::Kernels hsg::library::kCpuKernels = kTable;
