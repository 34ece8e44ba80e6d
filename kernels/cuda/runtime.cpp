#include "runtime.h"

#include <cuda.h>

#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>

namespace hsg::cuda {
namespace {

// Looked up, not linked, so that the library loads on a machine with no driver.
template <class Function>
Function* driver_function(const char* name) {
    constexpr unsigned kAsOfVersion = 12000;
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, kAsOfVersion, cudaEnableDefault, nullptr));
    if (!address) throw std::runtime_error(std::string("the NVIDIA driver has no ") + name);
    return reinterpret_cast<Function*>(address);
}

#define HSG_DRIVER(name) driver_function<decltype(name)>(#name)

struct Driver {
    decltype(cuInit)* init = HSG_DRIVER(cuInit);
    decltype(cuDeviceGet)* device = HSG_DRIVER(cuDeviceGet);
    decltype(cuDevicePrimaryCtxRetain)* retain = HSG_DRIVER(cuDevicePrimaryCtxRetain);
    decltype(cuCtxPushCurrent)* push = HSG_DRIVER(cuCtxPushCurrent);
    decltype(cuCtxPopCurrent)* pop = HSG_DRIVER(cuCtxPopCurrent);
};

const Driver& driver() {
    static const Driver functions;
    return functions;
}

void check_driver(CUresult status, int device) {
    if (status == CUDA_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (status != CUDA_SUCCESS)
        throw std::runtime_error("can't use cuda:" + std::to_string(device) + ": CUDA error " + std::to_string(status));
}

// Never released: that would destroy whatever another library has since made in it.
CUcontext primary_context(int index) {
    static std::mutex mutex;
    static auto& contexts = *new std::map<int, CUcontext>;
    const std::lock_guard<std::mutex> lock(mutex);
    if (!contexts.count(index)) {
        CUdevice device;
        CUcontext context;
        check_driver(driver().init(0), index);
        check_driver(driver().device(&device, index), index);
        check_driver(driver().retain(&context, device), index);
        contexts[index] = context;
    }
    return contexts[index];
}

}  // namespace

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the next launch would report it again
    if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
    const char* advice = status == cudaErrorNoKernelImageForDevice ? "; build the CUDA kernels again, for this GPU" : "";
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status) + advice);
}

DeviceScope::DeviceScope(int device) : pushed_(device >= 0) {
    if (pushed_) check_driver(driver().push(primary_context(device)), device);
}

DeviceScope::~DeviceScope() {
    CUcontext popped;
    if (pushed_) driver().pop(&popped);
}

}  // namespace hsg::cuda
