// The kernels exist once for host memory and once for a GPU's. A call's buffers choose between them.
#pragma once

#include <initializer_list>
#include <utility>

#include "kernels/api.h"
#include "status.h"

namespace hsg::library {

struct Kernels {
    decltype(&hsgk_analyse) analyse;
    decltype(&hsgk_free_scan) free_scan;
    decltype(&hsgk_prepare) prepare;
    decltype(&hsgk_refill_inputs) refill_inputs;
    decltype(&hsgk_finish) finish;
    decltype(&hsgk_resample) resample;
    decltype(&hsgk_map_points) map_points;
    decltype(&hsgk_invert) invert;
    decltype(&hsgk_inverse_residual) inverse_residual;
    decltype(&hsgk_jacobian) jacobian;
    // Turns the vectors of a field from RAS to LPS, or back.
    hsgk_status (*swap_space)(const hsgk_context*, const hsgk_field*, hsgk_error*);
    hsgk_status (*require_finite)(const hsgk_context*, const hsgk_field*, hsgk_error*);
    // Refuses an image, by its argument name, whose warp would be empty.
    hsgk_status (*require_overlap)(const hsgk_context*, const hsgk_field*, const hsgk_volume*, const char*, hsgk_error*);
};

extern const Kernels kCpuKernels, kCudaKernels;

// A kernel's refusal, with its own name for the argument at fault, if any.
struct Refused : Failure {
    std::string subject, cause;
    Refused(const std::string& at_fault, const std::string& why)
        : Failure(HSG_BAD_INPUT, at_fault.empty() ? why : at_fault + ": " + why), subject(at_fault), cause(why) {}
};

// Where one call runs.
class Place {
public:
    // Null volumes are passed over. For device buffers, this waits for the earlier work on the caller's stream.
    Place(std::initializer_list<std::pair<const hsg_volume*, const char*>> named, const hsg_execution* execution);
    Place(const Kernels& kernels, int device) : kernels_(&kernels), context_{0, device, nullptr} {}

    bool on_device() const { return kernels_ != &kCpuKernels; }
    int device() const { return context_.device; }
    const Kernels& kernels() const { return *kernels_; }

    // Throws Refused for a bad argument.
    template <class Kernel, class... Arguments>
    void call(Kernel Kernels::* kernel, Arguments... arguments) const {
        hsgk_error error{};
        raise((kernels_->*kernel)(&context_, arguments..., &error), error);
    }

private:
    static void raise(hsgk_status status, const hsgk_error& error);

    const Kernels* kernels_ = &kCpuKernels;
    hsgk_context context_{};
};

}  // namespace hsg::library
