#include "rewriter.h"

#include <algorithm>

namespace hsg::model {
namespace {

std::string twin_name(Bytes tensor) { return std::string(tensor) + "/channels_last"; }

}  // namespace

std::string Rewriter::twin(Bytes tensor) {
    if (!is_computed_as_twin(tensor) && transposed_.emplace(tensor).second)
        add("Transpose", {std::string(tensor)}, {twin_name(tensor)}, integers_attribute("perm", {0, 2, 3, 4, 1}));
    return twin_name(tensor);
}

void Rewriter::restore(Bytes tensor) {
    computed_.emplace(tensor);
    add("Transpose", {twin_name(tensor)}, {std::string(tensor)}, integers_attribute("perm", {0, 4, 1, 2, 3}));
}

std::string Rewriter::add(Bytes op, const Names& inputs, const Names& outputs, Bytes more) {
    std::string node;
    for (const std::string& name : inputs) node += encode(kNodeInput, name);
    for (const std::string& name : outputs) node += encode(kNodeOutput, name);
    nodes_ += encode(kGraphNode, (node + encode(kNodeOp, op)).append(more));
    return outputs[0];
}

std::string Rewriter::add_twin(Bytes op, const Names& inputs, Bytes output, Bytes more) {
    add(op, inputs, {twin_name(output)}, more);
    restore(output);
    return twin_name(output);
}

void Rewriter::add_step(cpu::Step step, const Tensors& tensors) {
    const Tensor& result = tensors.at(cpu::Step::kResult);
    Names inputs{result.name + "/step"}, outputs;
    for (const auto& [slot, tensor] : tensors) {
        step.operands[slot] = {{1, 1, 1, 1, 1}, tensor.channels_last};
        std::copy(tensor.shape.begin(), tensor.shape.end(), step.operands[slot].shape.begin());
        if (slot < cpu::Step::kResult) inputs.push_back(tensor.channels_last ? twin(tensor.name) : tensor.name);
        else outputs.push_back(tensor.channels_last ? twin_name(tensor.name) : tensor.name);
    }
    add("Constant", {}, {inputs[0]}, bytes_attribute("value", {reinterpret_cast<const char*>(&step), sizeof step}));
    add("Step", inputs, outputs, encode(kNodeDomain, kOurDomain));
    if (result.channels_last) restore(result.name);
}

}  // namespace hsg::model
