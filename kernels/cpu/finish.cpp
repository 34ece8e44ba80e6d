#include "executor.h"

using Executor = hsg::cpu::Executor;

#include "../core/entry_finish.inc"
