// Takes the plugins through TensorRT's real registry as its builder and runtime would. Python's bindings can only
// create a plugin, so plugins.py compiles this and calls it.
#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cstring>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

using namespace nvinfer1;

namespace {

struct Tensor {
    void* data;
    int32_t half, channels_last;
    int64_t shape[5];
};

void expect(bool holds, const char* otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

struct Constant final : IDimensionExpr, apiv::VDimensionExpr {
    int64_t value;
    explicit Constant(int64_t given) : value(given) { mImpl = this; }
    bool isConstant() const override { return true; }
    int64_t getConstantValue() const override { return value; }
    bool isSizeTensor() const override { return false; }
};

// Only a builder has a real one, and the lean runtime has no builder.
struct Arithmetic final : IExprBuilder, apiv::VExprBuilder {
    std::deque<Constant> made;
    Arithmetic() { mImpl = this; }
    const IDimensionExpr* constant(int64_t value) override { return &made.emplace_back(value); }
    const IDimensionExpr* operation(DimensionOperation kind, const IDimensionExpr& a, const IDimensionExpr& b) override {
        return constant(kind == DimensionOperation::kPROD ? a.getConstantValue() * b.getConstantValue() : -1);
    }
    const IDimensionExpr* declareSizeTensor(int32_t, const IDimensionExpr&, const IDimensionExpr&) override { return nullptr; }
};

using Plugin = std::unique_ptr<IPluginV3>;

template <class Capability>
Capability& as(const Plugin& plugin, PluginCapabilityType type) {
    expect(plugin && plugin->getCapabilityInterface(type), "there is no plugin, or it lacks a capability");
    return *static_cast<Capability*>(plugin->getCapabilityInterface(type));
}

DynamicPluginTensorDesc describe(const Tensor& tensor) {
    DynamicPluginTensorDesc d{};
    d.desc.dims.nbDims = 5;
    std::memcpy(d.desc.dims.d, tensor.shape, sizeof tensor.shape);
    d.desc.type = tensor.half ? DataType::kHALF : DataType::kFLOAT;
    d.desc.format = !tensor.channels_last ? TensorFormat::kLINEAR : tensor.half ? TensorFormat::kDHWC8 : TensorFormat::kDHWC;
    d.min = d.max = d.opt = d.desc.dims;
    return d;
}

// Asks what a builder asks, and returns the size of the workspace.
size_t interview(IPluginV3OneBuild& build, const std::vector<DynamicPluginTensorDesc>& tensors) {
    const int inputs = int(tensors.size()) - 1;
    const PluginTensorDesc& output = tensors.back().desc;
    Arithmetic arithmetic;
    std::vector<DimsExprs> shapes(inputs + 1);
    std::vector<DataType> types(inputs + 1);
    for (int i = 0; i < inputs; ++i) {
        shapes[i].nbDims = 5, types[i] = tensors[i].desc.type;
        for (int axis = 0; axis < 5; ++axis) shapes[i].d[axis] = arithmetic.constant(tensors[i].desc.dims.d[axis]);
    }
    expect(build.getNbOutputs() == 1, "it doesn't have one output");
    expect(!build.getOutputDataTypes(&types.back(), 1, types.data(), inputs), "getOutputDataTypes failed");
    expect(types.back() == output.type, "the output's type is wrong");
    expect(!build.getOutputShapes(shapes.data(), inputs, nullptr, 0, &shapes.back(), 1, arithmetic), "getOutputShapes failed");
    expect(shapes.back().nbDims == 5, "the output's rank is wrong");
    for (int axis = 0; axis < 5; ++axis)
        expect(shapes.back().d[axis]->getConstantValue() == output.dims.d[axis], "the output's shape is wrong");
    for (int position = 0; position <= inputs; ++position) {
        const std::vector<DynamicPluginTensorDesc> known(tensors.begin(), tensors.begin() + position + 1);
        expect(build.supportsFormatCombination(position, known.data(), inputs, 1), "the formats are refused");
    }
    expect(!build.configurePlugin(tensors.data(), inputs, &tensors.back(), 1), "configurePlugin failed");
    return build.getWorkspaceSize(tensors.data(), inputs, &tensors.back(), 1);
}

// As a plan keeps it: the fields' bytes are copied, the plugin is destroyed, and a new one is made from the copies.
Plugin restored(Plugin plugin, IPluginCreatorV3One& creator) {
    const PluginFieldCollection* stored = as<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME).getFieldsToSerialize();
    expect(stored, "getFieldsToSerialize failed");
    std::vector<PluginField> fields(stored->fields, stored->fields + stored->nbFields);
    std::deque<std::string> copies;
    for (PluginField& field : fields) {
        expect(field.type == PluginFieldType::kINT64, "a stored field is not int64");
        field.name = copies.emplace_back(field.name).c_str();
        field.data = copies.emplace_back(static_cast<const char*>(field.data), sizeof(int64_t) * field.length).data();
    }
    plugin.reset();
    const PluginFieldCollection all{int32_t(fields.size()), fields.data()};
    return Plugin(creator.createPlugin("restored", &all, TensorRTPhase::kRUNTIME));
}

IPluginRegistry* registry;

template <class F>
const char* failure_of(F work) {
    static std::string message;
    try {
        work();
        return nullptr;
    } catch (const std::exception& error) {
        return (message = error.what()).c_str();
    }
}

}  // namespace

// Both return null, or what went wrong.

extern "C" const char* load(const char* tensorrt, const char* plugins) {
    return failure_of([&] {
        void* library = dlopen(tensorrt, RTLD_NOW);
        expect(library, "TensorRT's library doesn't load");
        const auto get = reinterpret_cast<decltype(&getPluginRegistry)>(dlsym(library, "getPluginRegistry"));
        expect(get && (registry = get()), "TensorRT has no plugin registry");
        expect(registry->loadLibrary(plugins), "the registry refuses the plugin library");
    });
}

// The last tensor is the output. k has `k_bits` bits, or is left out if that is 0. Without `allocate`, nothing is enqueued.
extern "C" const char* exercise(const char* name, int64_t k, int k_bits, const Tensor* given, int count,
                                void* (*allocate)(size_t), cudaStream_t stream) {
    return failure_of([&] {
        IPluginCreatorInterface* found = registry->getCreator(name, "1", "hsg");
        expect(found && !std::strcmp(found->getInterfaceInfo().kind, "PLUGIN CREATOR_V3ONE"), "it isn't in the registry");
        auto& creator = *static_cast<IPluginCreatorV3One*>(found);
        const int32_t narrow = int32_t(k);
        const PluginField field = k_bits == 32 ? PluginField("k", &narrow, PluginFieldType::kINT32, 1)
                                               : PluginField("k", &k, PluginFieldType::kINT64, 1);
        const PluginFieldCollection attributes{k_bits != 0, &field};
        Plugin plugin(creator.createPlugin("node", &attributes, TensorRTPhase::kBUILD));
        expect(bool(plugin), "the attributes are refused");
        plugin.reset(plugin->clone());
        auto& core = as<IPluginV3OneCore>(plugin, PluginCapabilityType::kCORE);
        expect(core.getPluginName() == std::string(name) && core.getPluginVersion() == std::string("1") &&
                   core.getPluginNamespace() == std::string("hsg"), "the plugin and its creator go by different names");

        std::vector<DynamicPluginTensorDesc> dynamic;
        std::vector<PluginTensorDesc> tensors;
        std::vector<void*> data;
        for (int i = 0; i < count; ++i) tensors.push_back(dynamic.emplace_back(describe(given[i])).desc), data.push_back(given[i].data);
        const size_t bytes = interview(as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD), dynamic);

        plugin = restored(std::move(plugin), creator);
        expect(interview(as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD), dynamic) == bytes, "it changed when restored");
        plugin.reset(as<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME).attachToContext(nullptr));
        auto& runtime = as<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME);
        expect(!runtime.setTactic(0) && !runtime.onShapeChange(tensors.data(), count - 1, &tensors.back(), 1), "onShapeChange failed");
        if (allocate)
            expect(!runtime.enqueue(tensors.data(), &tensors.back(), data.data(), &data.back(), allocate(bytes), stream), "enqueue failed");
    });
}
