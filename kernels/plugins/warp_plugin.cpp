// hsg::Warp: a volume (N, C, X, Y, Z), FP16 or FP32, and an FP32 displacement (N, 3, x, y, z), to (N, C, x, y, z).
#include "plugin.h"

namespace hsg::plugins {
namespace {

class Warp final : public Plugin<Warp> {
public:
    static constexpr const char* kName = "Warp";
    static constexpr int kInputs = 2;

    static const PluginFieldCollection* fields() noexcept {
        static const PluginFieldCollection none{};
        return &none;
    }
    static IPluginV3* create(const PluginFieldCollection&) noexcept { return new (std::nothrow) Warp; }

    const PluginFieldCollection* getFieldsToSerialize() noexcept override { return fields(); }
    const char* getTimingCacheID() noexcept override { return "trilinear"; }

    int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t, DimsExprs* outputs, int32_t,
                            IExprBuilder&) noexcept override {
        if (const int32_t status = check_ranks(inputs, count)) return status;
        outputs[0] = inputs[1];
        outputs[0].d[0] = inputs[0].d[0], outputs[0].d[1] = inputs[0].d[1];
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t, int32_t) noexcept override {
        const PluginTensorDesc& tensor = tensors[position].desc;
        if (position == 2) return alike(tensors[2], tensors[0]);
        return supported_format(tensor) && (position == 0 || tensor.type == DataType::kFLOAT);
    }

    int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs, void* const* outputs,
                    void*, cudaStream_t stream) noexcept override {
        const hsgk_tensor volume = describe(in[0], inputs[0]), field = describe(in[1], inputs[1]);
        const hsgk_tensor result = describe(out[0], outputs[0]);
        return run(stream, [&](auto context, auto error) { return hsgk_warp(context, &volume, &field, HSGK_WARP, &result, error); });
    }
};

}  // namespace

IPluginCreatorInterface* warp_creator() {
    static Creator<Warp> creator;
    return &creator;
}

}  // namespace hsg::plugins
