// The parity check: is a backend's field near enough to FP32 PyTorch's?
#pragma once

#include "api.h"
#include "description.h"

namespace hsg::model {

// `field` is (3, cells). Throws std::invalid_argument if a point of the probe is not among them.
hsgk_parity parity(const Probe& reference, const float* field, int64_t cells);

}  // namespace hsg::model
