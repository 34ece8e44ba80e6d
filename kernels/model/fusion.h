// Rewrites a model, as it is loaded, so that OpenVINO calls our CPU kernels wherever they are faster than its own.
#pragma once

#include <string>
#include <string_view>

namespace hsg::model {

// `model` in standard operators and `hsg.Step`, whose first input is the bytes of a cpu::Step and whose other inputs
// and outputs are that step's tensors. Nodes that the steps have made needless are left for the runtime to drop.
// Throws std::invalid_argument if it is malformed.
std::string fuse_for_cpu(std::string_view model, int threads);

}  // namespace hsg::model
