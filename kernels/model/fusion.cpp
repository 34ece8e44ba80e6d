#include "fusion.h"

#include <algorithm>

#include "onnx.h"
#include "rewriter.h"

namespace hsg::model {
namespace {

using cpu::Step;

const std::set<Bytes> kElementwise = {"Add",  "Sub",       "Mul",  "Div",  "Pow",     "Sqrt",
                                      "Relu", "LeakyRelu", "Gelu", "Tanh", "Sigmoid", "Reciprocal"};

// Each rewrite says whether it has replaced the node.
class Fusion {
public:
    Fusion(Bytes graph, int threads) : graph_(graph), threads_(threads) {}

    std::string nodes() {
        for (const Node& node : graph_.nodes())
            if (!absorbed_.count(&node) && !rewrite(node)) out_.keep(node);
        return out_.nodes();
    }

private:
    bool rewrite(const Node& node) {
        if (node.outputs.size() != 1 || !is_volume(node.outputs[0])) return false;
        if (node.domain.empty() && kElementwise.count(node.op)) return elementwise(node);
        if (!is_volume(node.input(0))) return false;
        if (node.is("Warp", kOurDomain)) return warp(node);
        if (node.is("MaxRelative", kOurDomain)) return max_relative(node);
        if (node.is("AveragePool")) return halve(node);
        if (node.is("Resize")) return upsample(node);
        if (node.is("Conv")) return convolve(node) || pointwise(node);
        if (node.is("Concat")) return join(node);
        if (node.is("ReduceMean")) return mean_of_channels(node);
        return false;
    }

    Integers shape(Bytes tensor) const { return graph_.shape(tensor); }
    bool is_volume(Bytes tensor) const { return shape(tensor).size() == 5; }
    // Features have their channels last. Images and fields don't.
    bool is_features(Bytes volume) const { return shape(volume)[1] > 3; }
    Rewriter::Tensor volume(Bytes name) const { return {std::string(name), shape(name), is_features(name)}; }

    bool is_twice(Bytes fine, Bytes coarse) const {
        Integers doubled = shape(coarse);
        for (size_t axis = 2; axis < doubled.size(); ++axis) doubled[axis] *= 2;
        return is_volume(coarse) && doubled == shape(fine);
    }

    static bool slides(const Node& node, int64_t stride, int64_t padding) {
        const Integers ones(3, 1);
        return node.integers("strides", ones) == Integers(3, stride) && node.integers("dilations", ones) == ones &&
               node.integers("pads", Integers(6, 0)) == Integers(6, padding) &&
               node.text("auto_pad", "NOTSET") == "NOTSET";
    }

    bool is_cube(const Node& convolution, int64_t side) const {
        const Integers weights{shape(convolution.outputs[0])[1], shape(convolution.input(0))[1], side, side, side};
        return shape(convolution.input(1)) == weights && slides(convolution, 1, side / 2);
    }

    bool reads_a_twin(const Node& node) const {
        return std::any_of(node.inputs.begin(), node.inputs.end(),
                           [&](Bytes x) { return out_.is_computed_as_twin(x); });
    }

    Step step(Step::Kind kind) const { return {kind, threads_, 0, 1, 0, {}}; }

    // Standard operators go on in the layout that our kernels left.

    bool on_twins(const Node& node, Bytes attributes) {
        if (!reads_a_twin(node)) return false;
        Names inputs;
        for (Bytes x : node.inputs) {
            if (!is_volume(x) && !graph_.is_one_number(x)) return false;
            inputs.push_back(is_volume(x) ? out_.twin(x) : std::string(x));
        }
        out_.add_twin(node.op, inputs, node.outputs[0], attributes);
        return true;
    }

    bool elementwise(const Node& node) { return on_twins(node, node.attributes()); }

    bool join(const Node& node) {
        return node.integers("axis") == Integers{1} && on_twins(node, integer_attribute("axis", 4));
    }

    bool mean_of_channels(const Node& node) {
        Integers reduced = shape(node.input(0));
        reduced[1] = 1;
        if (!reads_a_twin(node) || shape(node.outputs[0]) != reduced) return false;
        const std::string y(node.outputs[0]);
        const std::string axes = out_.add("Constant", {}, {y + "/axes"}, integers_attribute("value_ints", {4}));
        out_.add_twin("ReduceMean", {out_.twin(node.input(0)), axes}, y);
        return true;
    }

    // Our kernels.

    bool warp(const Node& node) {
        if (!is_volume(node.input(1))) return false;
        out_.add_step(step(Step::kWarp), {{Step::kFirst, volume(node.input(0))},
                                          {Step::kSecond, volume(node.input(1))},
                                          {Step::kResult, volume(node.outputs[0])}});
        return true;
    }

    bool max_relative(const Node& node) {
        Step roll = step(Step::kMaxRelative);
        roll.k = node.integers("k", {0})[0];
        out_.add_step(roll, {{Step::kFirst, volume(node.input(0))}, {Step::kResult, volume(node.outputs[0])}});
        return true;
    }

    // Reads `tensor` before its normalisation, if one of our convolutions has left that to do.
    void read(Rewriter::Tensors& tensors, Step::Slot slot, Bytes tensor) const {
        tensors[slot] = volume(tensor);
        if (!before_norm_.count(tensor)) return;
        tensors[slot].name = before_norm_.at(tensor);
        tensors[Step::norm_of(slot)] = {tensors[slot].name + "/norm", {2, shape(tensor)[1]}};
    }

    bool halve(const Node& node) {
        const Bytes x = node.input(0), y = node.outputs[0];
        if (node.integers("kernel_shape") != Integers(3, 2) || !slides(node, 2, 0) || !is_twice(x, y) ||
            !is_features(x))
            return false;
        Rewriter::Tensors tensors{{Step::kResult, volume(y)}};
        read(tensors, Step::kFirst, x);
        out_.add_step(step(Step::kHalve), tensors);
        return true;
    }

    Bytes before_upsampling(Bytes tensor) const {
        const Node* resize = graph_.writer(tensor);
        const bool doubles = resize && resize->is("Resize") && is_twice(tensor, resize->input(0)) &&
                             resize->text("mode", "nearest") == "linear" &&
                             resize->text("coordinate_transformation_mode", "half_pixel") == "half_pixel";
        if (!doubles) return tensor;
        // A scale a little over 2 doubles the size too, but samples elsewhere.
        const std::vector<float> scales = graph_.stored(resize->input(2));
        const bool exact = scales.empty() ? !resize->input(3).empty() : scales == std::vector<float>{1, 1, 2, 2, 2};
        return exact ? resize->input(0) : tensor;
    }

    bool upsample(const Node& node) {
        const Bytes y = node.outputs[0], x = before_upsampling(y);
        if (x != y) out_.add_step(step(Step::kUpsample), {{Step::kFirst, volume(x)}, {Step::kResult, volume(y)}});
        return x != y;
    }

    std::vector<Bytes> before_joining(Bytes tensor) const {
        const Node* concat = graph_.writer(tensor);
        const bool two = concat && concat->is("Concat") && concat->integers("axis") == Integers{1} &&
                         concat->inputs.size() == 2 && is_volume(concat->inputs[0]) && is_volume(concat->inputs[1]);
        return two ? concat->inputs : std::vector{tensor};
    }

    // The only reader of `tensor`, if it is an `op` of one output.
    const Node* followed_by(Bytes tensor, Bytes op, Bytes domain = "") const {
        const Node* next = graph_.only_reader(tensor);
        return next && next->is(op, domain) && next->input(0) == tensor && next->outputs.size() == 1 ? next : nullptr;
    }

    // Returns its output, which the step that is being made will write.
    Bytes absorb(const Node* node) { return absorbed_.insert(node), node->outputs[0]; }

    Rewriter::Tensors parameters(const Node& convolution) const {
        const std::string weights(convolution.input(1)), bias(convolution.input(2));
        Rewriter::Tensors tensors{{Step::kWeights, {weights, shape(weights)}}};
        if (!bias.empty()) tensors[Step::kBias] = {bias, {shape(weights)[0]}};
        return tensors;
    }

    // With the GELU after it, and then the sum with a tensor that is already there.
    bool pointwise(const Node& node) {
        Bytes y = node.outputs[0];
        if (!is_cube(node, 1) || !reads_a_twin(node) || !is_features(node.input(0)) || !is_features(y)) return false;
        Step mix = step(Step::kMix);
        Rewriter::Tensors tensors = parameters(node);
        read(tensors, Step::kFirst, node.input(0));
        if (const Node* gelu = followed_by(y, "Gelu"); gelu && gelu->text("approximate", "none") == "none")
            mix.kind = Step::kMixAndGelu, y = absorb(gelu);
        if (const Node* sum = graph_.only_reader(y); sum && sum->is("Add") && sum->outputs.size() == 1) {
            const Bytes other = sum->input(sum->input(0) == y);
            if (out_.is_computed_as_twin(other) && shape(other) == shape(node.outputs[0]))
                read(tensors, Step::kSecond, other), y = absorb(sum);
        }
        tensors[Step::kResult] = {std::string(y), shape(node.outputs[0]), true};
        out_.add_step(mix, tensors);
        return true;
    }

    // With the upsampling and joining before it, and the leaky ReLU and instance normalisation after.
    bool convolve(const Node& node) {
        if (!is_cube(node, 3)) return false;
        Step convolution = step(Step::kConvolve);
        Rewriter::Tensor result = volume(node.outputs[0]);
        const Integers by_channel{result.shape[1]};
        Rewriter::Tensors tensors = parameters(node);
        const std::vector<Bytes> parts = before_joining(node.input(0));
        read(tensors, Step::kFirst, before_upsampling(parts[0]));
        if (parts.size() > 1) read(tensors, Step::kSecond, before_upsampling(parts[1]));

        if (const Node* relu = followed_by(result.name, "LeakyRelu"))
            convolution.slope = relu->number("alpha", 0.01f), result.name = absorb(relu);
        tensors[Step::kResult] = result;
        const Node* norm = followed_by(result.name, "InstanceNorm", kOurDomain);
        // A scale or a shift that a node computes might come later in the graph than this step does.
        if (!norm || result.shape[0] != 1 || !result.channels_last || graph_.writer(norm->input(1)) ||
            graph_.writer(norm->input(2))) {
            out_.add_step(convolution, tensors);
            return true;
        }
        const std::string both = result.name + "/norm", gain = both + "/gain", offset = both + "/offset";
        convolution.epsilon = norm->number("epsilon", 1e-5f);
        tensors[Step::kScale] = {std::string(norm->input(1)), by_channel};
        tensors[Step::kShift] = {std::string(norm->input(2)), by_channel};
        tensors[Step::kResultNorm] = {both, {2, result.shape[1]}};
        out_.add_step(convolution, tensors);
        before_norm_[absorb(norm)] = result.name;
        // For the readers that don't apply the norm themselves.
        out_.add("Split", {out_.twin(both)}, {gain, offset}, integer_attribute("num_outputs", 2));
        out_.add_twin("Add", {out_.add("Mul", {out_.twin(result.name), gain}, {both + "/scaled"}), offset},
                      norm->outputs[0]);
        return true;
    }

    const Graph graph_;
    int threads_;
    Rewriter out_;
    std::set<const Node*> absorbed_;
    std::map<Bytes, std::string> before_norm_;
};

}  // namespace

std::string fuse_for_cpu(Bytes model, int threads) {
    const Bytes graph = one(model, kModelGraph);
    const std::string nodes = Fusion(graph, threads).nodes();
    return inline_functions(replaced(model, kModelGraph, nodes + without(graph, kGraphNode)));
}

}  // namespace hsg::model
