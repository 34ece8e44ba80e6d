#include "executor.h"

using Executor = hsg::cuda::Executor;

#include "../core/entry_prepare.inc"
