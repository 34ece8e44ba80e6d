// What the two IPluginV3 plugins share. They hold no state but their attributes, and leave the work to ../ops/api.h.
#pragma once

#include <NvInferRuntime.h>

#include <new>

#include "../ops/api.h"

namespace hsg::plugins {

using namespace nvinfer1;

constexpr const char *kNamespace = "hsg", *kVersion = "1";

// Tells TensorRT's logger, if there is one, and returns the status of a failure.
int32_t fail(const char* plugin, const char* message) noexcept;

// Linear, or channels last where that needs no padding: TensorRT expects padding to be zero.
bool supported_format(const PluginTensorDesc& tensor) noexcept;

hsgk_tensor describe(const PluginTensorDesc& tensor, const void* data) noexcept;

// Derived has kName and kInputs, and is copyable.
template <class Derived>
class Plugin : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
public:
    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }
    IPluginV3* clone() noexcept override { return new (std::nothrow) Derived(static_cast<const Derived&>(*this)); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }

    const char* getPluginName() const noexcept override { return Derived::kName; }
    const char* getPluginVersion() const noexcept override { return kVersion; }
    const char* getPluginNamespace() const noexcept override { return kNamespace; }

    int32_t getNbOutputs() const noexcept override { return 1; }
    int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs, int32_t count) const noexcept override {
        if (count != Derived::kInputs) return fail(Derived::kName, "the number of inputs is wrong");
        outputs[0] = inputs[0];
        return 0;
    }
    int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*, int32_t) noexcept override {
        return 0;
    }
    int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) noexcept override { return 0; }

protected:
    static int32_t check_ranks(const DimsExprs* inputs, int32_t count) noexcept {
        if (count != Derived::kInputs) return fail(Derived::kName, "the number of inputs is wrong");
        for (int32_t i = 0; i < count; ++i)
            if (inputs[i].nbDims != 5) return fail(Derived::kName, "an input is not (N, C, X, Y, Z)");
        return 0;
    }

    static bool alike(const DynamicPluginTensorDesc& a, const DynamicPluginTensorDesc& b) noexcept {
        return a.desc.type == b.desc.type && a.desc.format == b.desc.format;
    }

    // call(context, error) runs in the CUDA context that TensorRT has made current.
    template <class F>
    static int32_t run(cudaStream_t stream, F call) noexcept {
        const hsgk_context context{0, -1, stream};
        hsgk_error error{};
        return call(&context, &error) == HSGK_OK ? 0 : fail(Derived::kName, error.message);
    }
};

// P also has fields(), the attributes that it takes, and create(attributes), which returns null for bad ones.
template <class P>
class Creator : public IPluginCreatorV3One {
public:
    const char* getPluginName() const noexcept override { return P::kName; }
    const char* getPluginVersion() const noexcept override { return kVersion; }
    const char* getPluginNamespace() const noexcept override { return kNamespace; }
    const PluginFieldCollection* getFieldNames() noexcept override { return P::fields(); }

    // A plugin serialises the attributes that it was made from, so both phases are alike.
    IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase) noexcept override {
        return P::create(fields ? *fields : PluginFieldCollection{});
    }
};

IPluginCreatorInterface* max_relative_creator();
IPluginCreatorInterface* warp_creator();

}  // namespace hsg::plugins
