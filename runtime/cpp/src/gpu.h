// What the library asks of CUDA itself.
#pragma once

#include "kernels/model/plan.h"

namespace hsg::library {

// 0 where there is no driver.
int gpu_count();
// `subject` names what needs it.
model::Gpu require_gpu(int device, const std::string& subject);

// The GPU that a buffer is on. Host memory is refused.
int device_of(const void* buffer, const char* name);
void wait_for(int device, void* stream);

}  // namespace hsg::library
