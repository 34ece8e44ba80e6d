#include "network.h"

#include <strings.h>

#include <algorithm>

#include "kernels/model/phantom.h"
#include "status.h"

namespace hsg::library {
namespace {

bool has_suffix(const std::string& path, std::initializer_list<const char*> suffixes) {
    const char* suffix = path.c_str() + std::min(path.rfind('.'), path.size());
    return std::any_of(suffixes.begin(), suffixes.end(),
                       [&](const char* known) { return strcasecmp(suffix, known) == 0; });
}

[[maybe_unused]] Failure left_out(const std::string& path, const char* option) {
    return {HSG_UNAVAILABLE, path + ": needs a libhsganet that was built with -D" + option + "=ON"};
}

}  // namespace

hsgk_parity Network::self_test() {
    const auto [moving, fixed] = inputs(false);
    model::draw_phantom(description.shape, 0, {moving, fixed, nullptr, nullptr, nullptr});
    return model::parity(description.probe, run(false, nullptr), count(output_shape));
}

bool Network::accept_shapes(const std::vector<int64_t>& moving, const std::vector<int64_t>& fixed,
                            const std::vector<int64_t>& output) {
    const model::Shape& grid = description.shape;
    const std::vector<int64_t> input{1, 1, grid[0], grid[1], grid[2]};
    if (moving != input || fixed != input || output.size() != 5 || output[0] != 1 || output[1] != 3) return false;
    output_shape = {output[2], output[3], output[4]};
    return std::equal(grid.begin(), grid.end(), output_shape.begin(),
                      [](int64_t side, int64_t cells) { return cells > 0 && cells <= side; });
}

std::unique_ptr<Network> open_network(const std::string& path, [[maybe_unused]] int threads,
                                      [[maybe_unused]] int device) {
    if (has_suffix(path, {".onnx"})) {
#if HSG_WITH_OPENVINO
        return open_openvino(path, threads);
#else
        throw left_out(path, "HSG_WITH_OPENVINO");
#endif
    }
    if (has_suffix(path, {".plan", ".engine", ".trt"})) {
#if HSG_WITH_TENSORRT
        return open_tensorrt(path, device);
#else
        throw left_out(path, "HSG_WITH_TENSORRT");
#endif
    }
    throw model::Refusal(path,
                         "not a model for this library; give an .onnx file from hsg-export or a .plan from hsg-build");
}

}  // namespace hsg::library
