// hsg::MaxRelative: (N, C, X, Y, Z) to (N, 2C, X, Y, Z), with the integer attribute k.
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "plugin.h"

namespace hsg::plugins {
namespace {

class MaxRelative final : public Plugin<MaxRelative> {
public:
    static constexpr const char* kName = "MaxRelative";
    static constexpr int kInputs = 1;

    explicit MaxRelative(int64_t k) noexcept : k_(k) { std::snprintf(identity_, sizeof identity_, "k=%" PRId64, k); }
    MaxRelative(const MaxRelative& other) noexcept : MaxRelative(other.k_) {}

    static const PluginFieldCollection* fields() noexcept {
        static const PluginField k{"k", nullptr, PluginFieldType::kINT64, 1};
        static const PluginFieldCollection all{1, &k};
        return &all;
    }

    // Some versions of the ONNX parser narrow integers to 32 bits.
    static IPluginV3* create(const PluginFieldCollection& given) noexcept {
        int64_t k = 0;
        for (int32_t i = 0; i < given.nbFields; ++i) {
            const PluginField& field = given.fields[i];
            if (!field.name || std::strcmp(field.name, "k") || !field.data || field.length != 1) continue;
            if (field.type == PluginFieldType::kINT64) k = read<int64_t>(field);
            if (field.type == PluginFieldType::kINT32) k = read<int32_t>(field);
        }
        if (k >= 1) return new (std::nothrow) MaxRelative(k);
        fail(kName, "it needs the attribute k, one integer of at least 1");
        return nullptr;
    }

    const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &stored_; }
    const char* getTimingCacheID() noexcept override { return identity_; }
    const char* getMetadataString() noexcept override { return identity_; }

    int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t, DimsExprs* outputs, int32_t,
                            IExprBuilder& builder) noexcept override {
        if (const int32_t status = check_ranks(inputs, count)) return status;
        outputs[0] = inputs[0];
        outputs[0].d[1] = builder.operation(DimensionOperation::kPROD, *inputs[0].d[1], *builder.constant(2));
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t, int32_t) noexcept override {
        return position == 0 ? supported_format(tensors[0].desc) : alike(tensors[position], tensors[0]);
    }

    // It must serve every smaller shape too, and a side that k doesn't divide needs the larger table.
    size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t, const DynamicPluginTensorDesc*,
                            int32_t) const noexcept override {
        PluginTensorDesc largest = inputs[0].desc;
        largest.dims = inputs[0].max;
        hsgk_tensor x = describe(largest, nullptr);
        for (int axis = 2; axis < 5; ++axis)
            if (inputs[0].min.d[axis] != x.shape[axis] && x.shape[axis] % k_ == 0) ++x.shape[axis];
        return size_t(hsgk_max_relative_workspace(&x, k_, false));
    }

    int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs, void* const* outputs,
                    void* workspace, cudaStream_t stream) noexcept override {
        const hsgk_tensor x = describe(in[0], inputs[0]), result = describe(out[0], outputs[0]);
        return run(stream, [&](auto context, auto error) { return hsgk_max_relative(context, &x, k_, &result, workspace, error); });
    }

private:
    // A field restored from a plan need not be aligned.
    template <class T>
    static T read(const PluginField& field) noexcept {
        T value;
        std::memcpy(&value, field.data, sizeof value);
        return value;
    }

    int64_t k_;
    char identity_[24];
    PluginField field_{"k", &k_, PluginFieldType::kINT64, 1};
    PluginFieldCollection stored_{1, &field_};
};

}  // namespace

IPluginCreatorInterface* max_relative_creator() {
    static Creator<MaxRelative> creator;
    return &creator;
}

}  // namespace hsg::plugins
