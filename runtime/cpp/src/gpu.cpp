#include "gpu.h"

#include "kernels.h"
#include "kernels/cuda/runtime.h"

namespace hsg::library {

int gpu_count() {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
    cudaGetLastError();
    return 0;
}

model::Gpu require_gpu(int device, const std::string& subject) {
    const int count = gpu_count();
    if (count == 0)
        throw Failure(HSG_UNAVAILABLE, subject + ": needs an NVIDIA GPU, and there is no GPU or no recent driver here");
    if (device >= count)
        throw Failure(HSG_UNAVAILABLE, subject + ": there is no cuda:" + std::to_string(device) +
                                           "; the last GPU is cuda:" + std::to_string(count - 1));
    cudaDeviceProp properties;
    cuda::check(cudaGetDeviceProperties(&properties, device));
    return {device, 10 * properties.major + properties.minor, properties.name};
}

int device_of(const void* buffer, const char* name) {
    if (gpu_count() == 0) require_gpu(0, name);
    cudaPointerAttributes attributes;
    cuda::check(cudaPointerGetAttributes(&attributes, buffer));
    if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged)
        throw Refused(name, "is marked HSG_CUDA, but is not in a GPU's memory");
    return attributes.device;
}

void wait_for(int device, void* stream) {
    const cuda::DeviceScope scope(device);
    cuda::check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

}  // namespace hsg::library
