// An ONNX graph as a list of nodes with their tensors' shapes. Everything here points into the file's bytes.
#pragma once

#include <map>
#include <set>

#include "protobuf.h"

namespace hsg::model {

using Integers = std::vector<int64_t>;

constexpr Bytes kOurDomain = "hsg";

struct Node {
    Bytes message, domain, op;
    std::vector<Bytes> inputs, outputs;

    bool is(Bytes name, Bytes of = "") const { return op == name && domain == of; }
    // Empty where there is none.
    Bytes input(size_t n) const { return n < inputs.size() ? inputs[n] : Bytes(); }

    // Attributes, or `otherwise` where they aren't given. A single integer is a list of one.
    Integers integers(Bytes name, const Integers& otherwise = {}) const;
    float number(Bytes name, float otherwise) const;
    Bytes text(Bytes name, Bytes otherwise) const;
    // All of them, as they are stored.
    std::string attributes() const;
};

class Graph {
public:
    explicit Graph(Bytes message);

    const std::vector<Node>& nodes() const { return nodes_; }
    // Empty unless the tensor is FP32 and the file gives each of its sides.
    Integers shape(Bytes tensor) const;
    bool is_one_number(Bytes tensor) const { return numbers_.count(tensor); }
    // The values of an FP32 initializer, or none.
    std::vector<float> stored(Bytes tensor) const;
    // Both may be null. A graph's output has no only reader.
    const Node* writer(Bytes tensor) const;
    const Node* only_reader(Bytes tensor) const;

private:
    std::vector<Node> nodes_;
    std::map<Bytes, Integers> shapes_;
    std::set<Bytes> numbers_;
    std::map<Bytes, Bytes> values_;
    std::map<Bytes, const Node*> writers_, readers_;
};

// Attributes, as fields of a node. Bytes become a tensor of them.
std::string integer_attribute(Bytes name, int64_t value);
std::string integers_attribute(Bytes name, const Integers& values);
std::string bytes_attribute(Bytes name, Bytes content);

}  // namespace hsg::model
