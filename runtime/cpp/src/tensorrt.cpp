// A TensorRT plan, in its GPU's primary context.
#include <NvInferRuntime.h>

#include <filesystem>
#include <mutex>
#include <utility>

#include "gpu.h"
#include "kernels/cuda/session.h"
#include "network.h"
#include "status.h"

namespace hsg::library {
namespace {

using cuda::check;

class Logger : public nvinfer1::ILogger {
public:
    // One, never freed: TensorRT keeps the first logger that it is given, which must outlive all its objects.
    static Logger& get() {
        static Logger& logger = *new Logger;
        return logger;
    }

    void log(Severity severity, const char* message) noexcept override {
        const std::lock_guard lock(mutex_);
        if (severity <= Severity::kERROR && !first_[0]) std::snprintf(first_, sizeof first_, "%s", message);
    }

    // The first error since the last call.
    std::string take() {
        const std::lock_guard lock(mutex_);
        const std::string text = first_[0] ? first_ : "it gave no reason";
        first_[0] = 0;
        return text;
    }

private:
    std::mutex mutex_;
    char first_[400] = {};
};

void require_success(bool succeeded) {
    if (!succeeded) throw Failure(HSG_INTERNAL, "TensorRT failed: " + Logger::get().take());
}

std::string installed_version() {
    return std::to_string(getInferLibMajorVersion()) + "." + std::to_string(getInferLibMinorVersion()) + "." +
           std::to_string(getInferLibPatchVersion()) + "." + std::to_string(getInferLibBuildVersion());
}

template <class Handle, cudaError_t (*Destroy)(Handle)>
struct Destroyer {
    void operator()(Handle handle) const { Destroy(handle); }
};
template <class Handle, cudaError_t (*Destroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

// What must be made, used and freed with the CUDA context current. Each member goes before the one that made it.
struct Engine {
    std::unique_ptr<nvinfer1::IRuntime> runtime;
    std::unique_ptr<nvinfer1::ICudaEngine> engine;
    std::unique_ptr<nvinfer1::IExecutionContext> context;
    Owned<cudaStream_t, cudaStreamDestroy> stream;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;

    explicit Engine(const model::PlanFile& plan, int device) : runtime(nvinfer1::createInferRuntime(Logger::get())) {
        require_success(runtime != nullptr);
        // This runtime's own registry, so that two plans may bring different libraries.
        if (!plan.plugins.empty() &&
            !runtime->getPluginRegistry().loadLibrary(std::filesystem::absolute(plan.plugins).c_str()))
            throw model::Refusal(plan.plugins, "TensorRT can't load this plugin library: " + Logger::get().take());
        engine.reset(runtime->deserializeCudaEngine(plan.content.data(), plan.content.size()));
        if (!engine) plan.recipe.refuse("TensorRT can't load it (" + Logger::get().take() + ")", device);
        context.reset(engine->createExecutionContext());
        require_success(context != nullptr);
        cudaStream_t made;
        check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
        stream.reset(made);
    }

    std::vector<int64_t> float_shape(const char* tensor) const {
        const nvinfer1::Dims dims = engine->getTensorShape(tensor);
        if (dims.nbDims < 0 || engine->getTensorDataType(tensor) != nvinfer1::DataType::kFLOAT) return {};
        return {dims.d, dims.d + dims.nbDims};
    }

    // TensorRT must have run once before. If this fails, plain launches give the same answer.
    void capture() {
        cudaGraph_t captured = nullptr;
        cudaGraphExec_t ready = nullptr;
        check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal));
        const bool queued = context->enqueueV3(stream.get());
        if (cudaStreamEndCapture(stream.get(), &captured) == cudaSuccess && queued &&
            cudaGraphInstantiate(&ready, captured, 0) == cudaSuccess)
            graph.reset(ready);
        if (captured) cudaGraphDestroy(captured);
        cudaGetLastError();
        Logger::get().take();
    }

    void enqueue(cudaStream_t on) const {
        if (graph) check(cudaGraphLaunch(graph.get(), on));
        else require_success(context->enqueueV3(on));
    }
};

// A tensor on the GPU, with a page-locked twin for the steps that run on the CPU.
struct Tensor {
    size_t bytes = 0;
    std::shared_ptr<void> device, host;

    float* address(bool on_device) const { return static_cast<float*>((on_device ? device : host).get()); }
};

class TensorRt : public Network {
public:
    TensorRt(const model::PlanFile& plan, int index) {
        backend = "tensorrt", device = index, description = plan.description;
        const cuda::DeviceScope scope(device);
        auto engine = std::make_unique<Engine>(plan, device);
        if (!accept_shapes(engine->float_shape(kInputs[0]), engine->float_shape(kInputs[1]),
                           engine->float_shape(kOutput)))
            plan.recipe.refuse("its tensors are not on the grid that its description gives", device);
        moving_ = bind(*engine, kInputs[0], count(description.shape));
        fixed_ = bind(*engine, kInputs[1], count(description.shape));
        output_ = bind(*engine, kOutput, 3 * count(output_shape));
        engine->enqueue(engine->stream.get());
        check(cudaStreamSynchronize(engine->stream.get()));
        engine->capture();
        engine_ = std::move(engine);
    }

    ~TensorRt() override {
        try {
            const cuda::DeviceScope scope(device);
            engine_.reset();
        } catch (const std::exception&) {
            static_cast<void>(engine_.release());  // CUDA has shut down, and has taken the engine's memory with it
        }
    }

    std::array<float*, 2> inputs(bool on_device) override {
        return {moving_.address(on_device), fixed_.address(on_device)};
    }

    const float* run(bool on_device, void* callers_stream) override {
        const cuda::DeviceScope scope(device);
        const cudaStream_t stream = callers_stream ? static_cast<cudaStream_t>(callers_stream) : engine_->stream.get();
        if (!on_device)
            for (const Tensor* input : {&moving_, &fixed_})
                check(cudaMemcpyAsync(input->device.get(), input->host.get(), input->bytes, cudaMemcpyHostToDevice,
                                      stream));
        engine_->enqueue(stream);
        if (!on_device)
            check(cudaMemcpyAsync(output_.host.get(), output_.device.get(), output_.bytes, cudaMemcpyDeviceToHost,
                                  stream));
        check(cudaStreamSynchronize(stream));
        return output_.address(on_device);
    }

private:
    Tensor bind(Engine& engine, const char* name, int64_t elements) const {
        cuda::Session session({0, device, nullptr});
        const size_t bytes = size_t(elements) * sizeof(float);
        const Tensor tensor{bytes, session.allocate<float>(elements), session.allocate_on_host(bytes)};
        session.wait();
        check(cudaMemsetAsync(tensor.device.get(), 0, bytes, engine.stream.get()));
        require_success(engine.context->setTensorAddress(name, tensor.device.get()));
        return tensor;
    }

    Tensor moving_, fixed_, output_;
    std::unique_ptr<Engine> engine_;
};

}  // namespace

std::unique_ptr<Network> open_tensorrt(const std::string& path, int device) {
    model::PlanFile plan = model::read_plan(path, gpu_count() ? device : -1);
    // With no driver, TensorRT's runtime seems to start and then crashes.
    const model::Gpu gpu = require_gpu(device, path);
    if (std::exchange(plan.recipe.package, "tensorrt") != "tensorrt")
        plan.recipe.refuse("was built for TensorRT-RTX, and this library runs TensorRT", device);
    plan.recipe.require(gpu, installed_version());
    auto network = std::make_unique<TensorRt>(plan, device);
    if (!plan.checked_on(gpu))
        if (const hsgk_parity parity = network->self_test(); !parity.passed)
            plan.recipe.refuse("fails its probe on " + gpu.name + ": " + parity.summary, device);
    return network;
}

}  // namespace hsg::library
