// Reads an ONNX file's metadata and inlines its functions, straight from the protobuf bytes. OpenVINO does not expand a
// model's own functions, and importing the `onnx` package to do so would take longer than a registration.
#pragma once

#include "description.h"

namespace hsg::model {

struct OnnxFile {
    std::string content;
    Metadata metadata;
    Description description;
};

OnnxFile read_onnx(const std::string& path);

// `model` with each call of one of its functions replaced by the function's body. Bodies make no calls.
// Throws std::invalid_argument if it is malformed.
std::string inline_functions(std::string_view model);

}  // namespace hsg::model
