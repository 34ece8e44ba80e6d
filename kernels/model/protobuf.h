// As much of protobuf's wire format as ONNX files need. What is malformed throws std::invalid_argument.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hsg::model {

using Bytes = std::string_view;

// The field numbers of onnx.proto.
constexpr uint64_t kModelGraph = 7, kModelMetadata = 14, kModelFunction = 25;
constexpr uint64_t kGraphNode = 1, kGraphInitializer = 5, kGraphInput = 11, kGraphOutput = 12, kGraphValue = 13;
constexpr uint64_t kNodeInput = 1, kNodeOutput = 2, kNodeName = 3, kNodeOp = 4, kNodeAttribute = 5, kNodeDomain = 7;
constexpr uint64_t kFunctionName = 1, kFunctionInput = 4, kFunctionOutput = 5, kFunctionNode = 7, kFunctionDomain = 10;
constexpr uint64_t kAttributeName = 1, kAttributeFloat = 2, kAttributeInt = 3, kAttributeText = 4, kAttributeTensor = 5,
                   kAttributeInts = 8, kAttributeType = 20, kAttributeReference = 21;
constexpr uint64_t kTensorSides = 1, kTensorType = 2, kTensorFloats = 4, kTensorName = 8, kTensorBytes = 9;
constexpr uint64_t kValueName = 1, kValueType = 2, kTypeTensor = 1, kTypeElement = 1, kTypeShape = 2;
constexpr uint64_t kShapeSide = 1, kSideValue = 1;
constexpr uint64_t kEntryKey = 1, kEntryValue = 2;

struct Field {
    uint64_t number;
    Bytes value;  // of an integer, its varint
    Bytes whole;  // as it is stored
};

void expect(bool holds, const char* cause = "not a whole protobuf message");

std::vector<Field> fields(Bytes message);
std::vector<Bytes> all(Bytes message, uint64_t number);
// The first, or no bytes.
Bytes one(Bytes message, uint64_t number);
// Packed or not.
std::vector<int64_t> integers(Bytes message, uint64_t number);
std::string without(Bytes message, uint64_t number);
std::string replaced(Bytes message, uint64_t number, Bytes value);

std::string encode(uint64_t number, Bytes value);
std::string encode_integer(uint64_t number, uint64_t value);

}  // namespace hsg::model
