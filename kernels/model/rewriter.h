// Writes the nodes of a new graph in which a tensor (N, C, X, Y, Z) may be computed as its twin (N, X, Y, Z, C).
//
// OpenVINO hands a foreign operator its tensors in their stated order, so each change of layout is a copy. Every tensor
// keeps its name in both layouts, and the transposes that nothing reads are dropped when the model is loaded.
#pragma once

#include <set>

#include "../cpu/step.h"
#include "graph.h"

namespace hsg::model {

using Names = std::vector<std::string>;

class Rewriter {
public:
    struct Tensor {
        std::string name;
        Integers shape;  // ones follow, up to five sides
        bool channels_last = false;
    };
    using Tensors = std::map<cpu::Step::Slot, Tensor>;

    const std::string& nodes() const { return nodes_; }
    bool is_computed_as_twin(Bytes tensor) const { return computed_.count(std::string(tensor)); }

    // The twin's name. It is made now, if it must be.
    std::string twin(Bytes tensor);

    void keep(const Node& node) { nodes_ += encode(kGraphNode, node.message); }
    // `more` holds the node's attributes. Both return the name of the first output, as it is computed.
    std::string add(Bytes op, const Names& inputs, const Names& outputs, Bytes more = "");
    std::string add_twin(Bytes op, const Names& inputs, Bytes output, Bytes more = "");
    void add_step(cpu::Step step, const Tensors& tensors);

private:
    void restore(Bytes tensor);

    std::string nodes_;
    std::set<std::string> computed_, transposed_;
};

}  // namespace hsg::model
