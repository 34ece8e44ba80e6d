#include "kernels.h"

#include <new>

#if HSG_WITH_TENSORRT
#include "gpu.h"
#endif

namespace hsg::library {

Place::Place(std::initializer_list<std::pair<const hsg_volume*, const char*>> named, const hsg_execution* execution) {
    if (execution) context_ = {execution->threads, 0, execution->stream};
    const auto [first, first_name] = *named.begin();
    for (const auto& [volume, name] : named)
        if (volume && volume->memory != first->memory)
            throw Refused(name,
                          std::string("it and ") + first_name + " must both be in host memory, or both in a GPU's");
    if (first->memory == HSG_HOST) return;
#if HSG_WITH_TENSORRT
    kernels_ = &kCudaKernels, context_.device = device_of(first->data, first_name);
    for (const auto& [volume, name] : named)
        if (volume && device_of(volume->data, name) != context_.device)
            throw Refused(name, std::string("is on another GPU than ") + first_name);
    wait_for(context_.device, context_.stream);
#else
    throw Failure(HSG_UNAVAILABLE, "device buffers need a libhsganet that was built with -DHSG_WITH_TENSORRT=ON");
#endif
}

void Place::raise(hsgk_status status, const hsgk_error& error) {
    if (status == HSGK_BAD_INPUT) throw Refused(error.subject, error.message);
    if (status == HSGK_NO_MEMORY) throw std::bad_alloc();
    if (status != HSGK_OK) throw Failure(HSG_INTERNAL, error.message);
}

}  // namespace hsg::library
