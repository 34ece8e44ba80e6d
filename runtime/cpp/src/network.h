// The contract that every backend keeps. One thread uses a network at a time.
#pragma once

#include <memory>

#include "kernels/model/description.h"
#include "kernels/model/parity.h"

namespace hsg::library {

constexpr const char *kInputs[2] = {"moving", "fixed"}, *kOutput = "displacement";

class Network {
public:
    virtual ~Network() = default;

    // The moving and the fixed input, for the caller to fill. They and the output are kept between runs.
    virtual std::array<float*, 2> inputs(bool on_device) = 0;
    // The C-ordered displacement, (3, output_shape), in the same kind of memory. Returns when it is complete.
    virtual const float* run(bool on_device, void* stream) = 0;

    // Runs the model's probe.
    hsgk_parity self_test();

    const char* backend = "";
    int device = -1;  // none
    model::Description description;
    model::Shape output_shape{};

protected:
    // Takes the tensors' shapes as the backend found them. False if they aren't those that the description calls for.
    bool accept_shapes(const std::vector<int64_t>& moving, const std::vector<int64_t>& fixed,
                       const std::vector<int64_t>& output);
};

inline int64_t count(const model::Shape& shape) { return shape[0] * shape[1] * shape[2]; }

// Chooses the backend by the file's suffix.
std::unique_ptr<Network> open_network(const std::string& path, int threads, int device);

std::unique_ptr<Network> open_openvino(const std::string& path, int threads);
std::unique_ptr<Network> open_tensorrt(const std::string& path, int device);

}  // namespace hsg::library
