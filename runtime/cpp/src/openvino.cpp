// OpenVINO on the CPU. Its C++ runtime has no telemetry: that is part of its Python package alone.
#include <dlfcn.h>

#include <cstdlib>
#include <openvino/frontend/onnx/extension/conversion.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/op/op.hpp>
#include <openvino/runtime/core.hpp>

#include "kernels/cpu/step.h"
#include "kernels/model/fusion.h"
#include "kernels/model/onnx.h"
#include "network.h"
#include "verification.h"

namespace hsg::library {
namespace {

// Unless told, OpenVINO's oneTBB loads a library with RTLD_DEEPBIND, at which a sanitizer ends the program.
__attribute__((constructor)) void allow_sanitizers() {
    if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace")) setenv("TBB_ENABLE_SANITIZERS", "1", 0);
}

std::vector<int64_t> float_shape(const ov::Tensor& tensor) {
    if (tensor.get_element_type() != ov::element::f32) return {};
    return {tensor.get_shape().begin(), tensor.get_shape().end()};
}

// A node that calls one of our kernels: see kernels/model/fusion.h.
class HsgStep : public ov::op::Op {
public:
    OPENVINO_OP("HsgStep");

    explicit HsgStep(const ov::OutputVector& inputs) : Op(inputs) { constructor_validate_and_infer_types(); }

    void validate_and_infer_types() override {
        const auto step = ov::as_type_ptr<ov::op::v0::Constant>(input_value(0).get_node_shared_ptr());
        OPENVINO_ASSERT(step, "a step must be a constant");
        const auto shapes = cpu::result_shapes({static_cast<const char*>(step->get_data_ptr()), step->get_byte_size()});
        for (size_t n = 0; n < shapes.size(); ++n)
            set_output_type(n, ov::element::f32, ov::Shape(shapes[n].begin(), shapes[n].end()));
    }

    std::shared_ptr<ov::Node> clone_with_new_inputs(const ov::OutputVector& inputs) const override {
        return std::make_shared<HsgStep>(inputs);
    }

    bool has_evaluate() const override { return true; }

    bool evaluate(ov::TensorVector& outputs, const ov::TensorVector& inputs) const override {
        ov::TensorVector tensors(inputs.begin() + 1, inputs.end());
        tensors.insert(tensors.end(), outputs.begin(), outputs.end());
        std::vector<cpu::Buffer> buffers;
        for (ov::Tensor& tensor : tensors) buffers.push_back({tensor.data<float>(), int64_t(tensor.get_size())});
        cpu::run_step({static_cast<const char*>(inputs[0].data()), inputs[0].get_byte_size()}, buffers);
        return true;
    }
};

ov::OutputVector convert_step(const ov::frontend::NodeContext& node) {
    ov::OutputVector inputs;
    for (size_t n = 0; n < node.get_input_size(); ++n) inputs.push_back(node.get_input(int(n)));
    return std::make_shared<HsgStep>(inputs)->outputs();
}

class OpenVino final : public Network {
public:
    OpenVino(const std::string& path, int threads) {
        const model::OnnxFile file = model::read_onnx(path);
        backend = "openvino", description = file.description;
        const ov::AnyMap settings = {
            // Left alone, OpenVINO computes coordinates in bf16 or FP16 where it can, and is off by whole voxels.
            ov::hint::inference_precision(ov::element::f32),
            ov::hint::performance_mode(ov::hint::PerformanceMode::LATENCY),
            ov::inference_num_threads(threads),
            // Pinned, several models would all crowd onto the first cores.
            ov::hint::enable_cpu_pinning(false),
        };
        std::string fingerprint = std::string("openvino ") + ov::get_openvino_version().buildNumber + " " +
                                  std::to_string(threads) + " " + std::to_string(std::hash<std::string>{}(file.content));
        try {
            ov::Core core;
            fingerprint += " " + core.get_property("CPU", ov::device::full_name);
            try {  // as runtime/backends/openvino.py does, for the same answer
                core.set_property("CPU", {{"SNIPPETS_MODE", "DISABLE"}});
            } catch (const ov::Exception&) {
            }
            core.add_extension(ov::frontend::onnx::ConversionExtension("Step", "hsg", convert_step));
            const auto graph = core.read_model(model::fuse_for_cpu(file.content, threads), ov::Tensor());
            request_ = core.compile_model(graph, "CPU", settings).create_infer_request();
            moving_ = request_.get_tensor(kInputs[0]), fixed_ = request_.get_tensor(kInputs[1]);
            output_ = request_.get_tensor(kOutput);
        } catch (const std::bad_alloc&) {
            throw;
        } catch (const std::exception& error) {
            throw model::Refusal(path, std::string("OpenVINO can't load it: ") + error.what());
        }
        if (!accept_shapes(float_shape(moving_), float_shape(fixed_), float_shape(output_)))
            throw model::Refusal(path, "its tensors are not on the grid that its description gives");
        verify_once(*this, path, fingerprint);
    }

    std::array<float*, 2> inputs(bool) override { return {moving_.data<float>(), fixed_.data<float>()}; }

    const float* run(bool, void*) override {
        request_.infer();
        return output_.data<float>();
    }

private:
    ov::InferRequest request_;
    ov::Tensor moving_, fixed_, output_;
};

}  // namespace

std::unique_ptr<Network> open_openvino(const std::string& path, int threads) {
    return std::make_unique<OpenVino>(path, threads);
}

}  // namespace hsg::library
