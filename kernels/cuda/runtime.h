// What every CUDA source needs: checked calls, and the device to make them on.
#pragma once

#include <cuda_runtime_api.h>

#include "../api.h"

namespace hsg::cuda {

// Throws std::bad_alloc or std::runtime_error.
void check(cudaError_t status);

// Makes a device's primary context current, and then puts back whatever was. cudaSetDevice can do neither without
// harm: it drops a context of the caller's own, and setting it back starts one on device 0.
class DeviceScope {
public:
    // A negative device keeps the current context.
    explicit DeviceScope(int device);
    DeviceScope(const DeviceScope&) = delete;
    ~DeviceScope();

private:
    bool pushed_;
};

// For calls that only queue work on the caller's stream.
struct Queue {
    DeviceScope scope;
    cudaStream_t stream;

    explicit Queue(const hsgk_context& context) : scope(context.device), stream(static_cast<cudaStream_t>(context.stream)) {}
    void wait() {}
};

}  // namespace hsg::cuda
