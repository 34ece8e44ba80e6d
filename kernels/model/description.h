// What a model says about itself, as the flat text keys that an ONNX file's metadata and a plan's JSON both hold.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hsg::model {

// Covers the inputs and outputs, the preprocessing, the phantom and the keys.
constexpr int kFormat = 2;

using Metadata = std::map<std::string, std::string>;
using Shape = std::array<int64_t, 3>;

// A model that can't be used. The message starts with the file's name.
struct Refusal : std::runtime_error {
    Refusal(const std::string& path, const std::string& cause) : std::runtime_error(path + ": " + cause) {}
};

// The FP32 answer to the phantom pair: (3, N) displacements at N flat indices of the output.
struct Probe {
    std::vector<uint32_t> points;
    std::vector<float> answer;
};

struct Description {
    Shape shape;
    bool fitted;
    std::string preset;
    Probe probe;
};

Description describe(const Metadata& metadata, const std::string& path);

// Throws std::invalid_argument if the key is missing.
const std::string& entry(const Metadata& metadata, const std::string& key);

// A whole file. `advice` follows the cause of a failure.
std::string read_file(const std::string& path, const std::string& advice = "");

}  // namespace hsg::model
