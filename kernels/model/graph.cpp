#include "graph.h"

#include <algorithm>
#include <cstring>

namespace hsg::model {
namespace {

constexpr int64_t kFloat = 1, kByte = 2;                    // TensorProto.DataType
constexpr uint64_t kInt = 2, kTensor = 4, kListOfInts = 7;  // AttributeProto.AttributeType

Bytes attribute(const Node& node, Bytes name) {
    for (Bytes found : all(node.message, kNodeAttribute))
        if (one(found, kAttributeName) == name) return found;
    return {};
}

std::string encode_attribute(Bytes name, uint64_t type, const std::string& value) {
    return encode(kNodeAttribute, encode(kAttributeName, name) + value + encode_integer(kAttributeType, type));
}

}  // namespace

Integers Node::integers(Bytes name, const Integers& otherwise) const {
    for (uint64_t field : {kAttributeInt, kAttributeInts})
        if (Integers found = model::integers(attribute(*this, name), field); !found.empty()) return found;
    return otherwise;
}

float Node::number(Bytes name, float otherwise) const {
    const Bytes found = one(attribute(*this, name), kAttributeFloat);
    if (found.size() == sizeof otherwise) std::memcpy(&otherwise, found.data(), sizeof otherwise);
    return otherwise;
}

Bytes Node::text(Bytes name, Bytes otherwise) const {
    const Bytes found = one(attribute(*this, name), kAttributeText);
    return found.empty() ? otherwise : found;
}

std::string Node::attributes() const {
    std::string stored;
    for (Bytes found : all(message, kNodeAttribute)) stored += encode(kNodeAttribute, found);
    return stored;
}

Graph::Graph(Bytes message) {
    for (const auto& [number, value, whole] : fields(message)) {
        if (number == kGraphNode) {
            nodes_.push_back(
                {value, one(value, kNodeDomain), one(value, kNodeOp), all(value, kNodeInput), all(value, kNodeOutput)});
        } else if (number == kGraphInitializer) {
            const Integers sides = integers(value, kTensorSides);
            if (integers(value, kTensorType) == Integers{kFloat}) {
                const Bytes name = one(value, kTensorName), raw = one(value, kTensorBytes);
                shapes_[name] = sides, values_[name] = raw.empty() ? one(value, kTensorFloats) : raw;
            }
            if (sides.empty() || sides == Integers{1}) numbers_.insert(one(value, kTensorName));
        } else if (number == kGraphInput || number == kGraphOutput || number == kGraphValue) {
            const Bytes name = one(value, kValueName), type = one(one(value, kValueType), kTypeTensor);
            Integers sides;
            for (Bytes side : all(one(type, kTypeShape), kShapeSide)) {
                const Integers known = integers(side, kSideValue);
                sides.push_back(known.empty() ? 0 : known[0]);
            }
            if (integers(type, kTypeElement) == Integers{kFloat}) shapes_[name] = sides;
            if (number == kGraphOutput) readers_[name] = nullptr;
        }
    }
    for (const Node& node : nodes_) {
        for (Bytes name : node.outputs) writers_[name] = &node;
        for (Bytes name : node.inputs)
            if (const auto [entry, first] = readers_.emplace(name, &node); !first) entry->second = nullptr;
    }
}

Integers Graph::shape(Bytes tensor) const {
    const auto found = shapes_.find(tensor);
    if (found == shapes_.end()) return {};
    const Integers& sides = found->second;
    return std::all_of(sides.begin(), sides.end(), [](int64_t n) { return n > 0 && n <= INT32_MAX; }) ? sides
                                                                                                      : Integers{};
}

std::vector<float> Graph::stored(Bytes tensor) const {
    const Bytes bytes = values_.count(tensor) ? values_.at(tensor) : Bytes();
    std::vector<float> values(bytes.size() / sizeof(float));
    std::copy_n(bytes.data(), values.size() * sizeof(float), reinterpret_cast<char*>(values.data()));
    return values;
}

const Node* Graph::writer(Bytes tensor) const { return writers_.count(tensor) ? writers_.at(tensor) : nullptr; }

const Node* Graph::only_reader(Bytes tensor) const { return readers_.count(tensor) ? readers_.at(tensor) : nullptr; }

std::string integer_attribute(Bytes name, int64_t value) {
    return encode_attribute(name, kInt, encode_integer(kAttributeInt, value));
}

std::string integers_attribute(Bytes name, const Integers& values) {
    std::string list;
    for (int64_t value : values) list += encode_integer(kAttributeInts, value);
    return encode_attribute(name, kListOfInts, list);
}

std::string bytes_attribute(Bytes name, Bytes content) {
    const std::string tensor = encode_integer(kTensorSides, content.size()) + encode_integer(kTensorType, kByte) +
                               encode(kTensorBytes, content);
    return encode_attribute(name, kTensor, encode(kAttributeTensor, tensor));
}

}  // namespace hsg::model
