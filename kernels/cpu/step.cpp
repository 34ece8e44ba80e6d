#include "step.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "../ops/tensor.h"
#include "convolution.h"
#include "machine.h"
#include "pointwise.h"
#include "rescale.h"

namespace hsg::cpu {
namespace {

using Shape = std::array<int64_t, 5>;

void fits(bool holds) { require(holds, "", "a node's tensors don't fit its operator"); }

Step parse(std::string_view bytes) {
    Step step;
    fits(bytes.size() == sizeof step);
    std::memcpy(&step, bytes.data(), sizeof step);
    return step;
}

// A step with its tensors, each of which is as large as the step says.
class Call : public Step {
public:
    Call(std::string_view bytes, const std::vector<Buffer>& tensors) : Step(parse(bytes)) {
        threads = std::clamp(threads, 1, available_cores());  // each step starts its own
        auto given = tensors.begin();
        for (int slot = 0; slot < kSlots; ++slot) {
            const double size = elements(slot);
            if (size == 0) continue;
            fits(given != tensors.end() && given->size == size && size <= INT32_MAX);
            data[slot] = (given++)->data;
        }
        fits(data[kFirst] && data[kResult]);
    }

    const Shape& shape(int slot) const { return operands[slot].shape; }

    double elements(int slot) const {
        double product = 1;
        for (int64_t side : shape(slot)) product *= std::max<int64_t>(side, 0);
        return product;
    }

    hsgk_tensor tensor(int slot) const {
        const auto [n, c, x, y, z] = shape(slot);
        fits(data[slot]);
        const int64_t voxel = operands[slot].channels_last ? c : 1,
                      channel = operands[slot].channels_last ? 1 : x * y * z;
        return {data[slot], HSGK_FP32, {n, c, x, y, z}, {c * x * y * z, channel, y * z * voxel, z * voxel, voxel}};
    }

    // Null if the slot is empty.
    float* optional(int slot, const Shape& expected) const {
        fits(!data[slot] || shape(slot) == expected);
        return data[slot];
    }

    template <class Kernel, class... Arguments>
    void invoke(Kernel kernel, Arguments... arguments) const {
        const hsgk_context context{threads, 0, nullptr};
        hsgk_error error{};
        const hsgk_status status = kernel(&context, arguments..., &error);
        if (status == HSGK_NO_MEMORY) throw std::bad_alloc();
        require(status == HSGK_OK, "", error.message);
    }

    float* data[kSlots] = {};
};

void warp(const Call& call) {
    const hsgk_tensor volume = call.tensor(Step::kFirst), field = call.tensor(Step::kSecond);
    const hsgk_tensor out = call.tensor(Step::kResult);
    call.invoke(hsgk_warp, &volume, &field, HSGK_WARP, &out);
}

void max_relative(const Call& call) {
    const hsgk_tensor x = call.tensor(Step::kFirst), out = call.tensor(Step::kResult);
    const std::unique_ptr<void, void (*)(void*)> workspace(allocate_bytes(hsgk_max_relative_workspace(&x, call.k, 0)),
                                                           std::free);
    call.invoke(hsgk_max_relative, &x, call.k, &out, workspace.get());
}

CoarseShape rescaled(const Call& call, Step::Slot coarse, Step::Slot fine) {
    const auto [n, c, x, y, z] = call.shape(coarse);
    fits(call.shape(fine) == Shape{n, c, 2 * x, 2 * y, 2 * z});
    return call.operands[coarse].channels_last ? CoarseShape{n, x, y, z, c} : CoarseShape{n * c, x, y, z, 1};
}

void halve(const Call& call) {
    const CoarseShape shape = rescaled(call, Step::kResult, Step::kFirst);
    const float* norm = call.optional(Step::kFirstNorm, {2, shape.channels, 1, 1, 1});
    halve(call.data[Step::kFirst], norm, shape, call.data[Step::kResult], call.threads);
}

void upsample(const Call& call) {
    upsample(call.data[Step::kFirst], rescaled(call, Step::kFirst, Step::kResult), call.data[Step::kResult],
             call.threads);
}

// The gains and offsets that normalise the result, for its readers.
void write_norm(const Call& call, const std::vector<Moments>& moments, int64_t voxels) {
    const int64_t channels = moments.size();
    float* norm = call.optional(Step::kResultNorm, {2, channels, 1, 1, 1});
    const float* scale = call.optional(Step::kScale, {channels, 1, 1, 1, 1});
    const float* shift = call.optional(Step::kShift, {channels, 1, 1, 1, 1});
    fits(scale && shift);
    for (int64_t c = 0; c < channels; ++c) {
        const double mean = moments[c].sum / voxels, variance = std::max(moments[c].squares / voxels - mean * mean, 0.);
        const double gain = scale[c] / std::sqrt(variance + call.epsilon);
        norm[c] = float(gain), norm[channels + c] = float(shift[c] - gain * mean);
    }
}

void convolve(const Call& call) {
    const auto [batch, outputs, x, y, z] = call.shape(Step::kResult);
    for (int64_t n = 0; n < batch; ++n) {
        std::vector<Features> sources;
        int64_t inputs = 0;
        for (Step::Slot slot : {Step::kFirst, Step::kSecond}) {
            if (!call.data[slot]) continue;
            const hsgk_tensor source = call.tensor(slot);
            const int64_t *shape = source.shape, channels = shape[1], factor = shape[2] == x ? 1 : 2;
            fits(shape[0] == batch && factor * shape[2] == x && factor * shape[3] == y && factor * shape[4] == z);
            const int64_t together = call.operands[slot].channels_last ? channels : 1;  // planes are read one by one
            for (int64_t c = 0; c < channels; c += together)
                sources.push_back({call.data[slot] + n * source.strides[0] + c * source.strides[1], int(together),
                                   factor == 2, call.optional(Step::norm_of(slot), {2, together, 1, 1, 1})});
            inputs += channels;
        }
        fits(call.data[Step::kWeights]);
        const Convolution convolution{{int(x), int(y), int(z)},
                                      int(outputs),
                                      sources,
                                      call.optional(Step::kWeights, {outputs, inputs, 3, 3, 3}),
                                      call.optional(Step::kBias, {outputs, 1, 1, 1, 1}),
                                      call.slope,
                                      call.data[Step::kResult] + n * outputs * x * y * z,
                                      call.operands[Step::kResult].channels_last != 0,
                                      call.data[Step::kResultNorm] != nullptr};
        const std::vector<Moments> moments = convolve(convolution, call.threads);
        if (convolution.measured) write_norm(call, moments, x * y * z);
    }
}

void mix_channels(const Call& call) {
    const auto [batch, outputs, x, y, z] = call.shape(Step::kResult);
    const int64_t inputs = call.shape(Step::kFirst)[1];
    fits(call.data[Step::kWeights]);
    const Pointwise pointwise{batch * x * y * z,
                              int(inputs),
                              int(outputs),
                              call.optional(Step::kFirst, {batch, inputs, x, y, z}),
                              call.optional(Step::kWeights, {outputs, inputs, 1, 1, 1}),
                              call.optional(Step::kFirstNorm, {2, inputs, 1, 1, 1}),
                              call.optional(Step::kBias, {outputs, 1, 1, 1, 1}),
                              call.optional(Step::kSecond, call.shape(Step::kResult)),
                              call.optional(Step::kSecondNorm, {2, outputs, 1, 1, 1}),
                              call.kind == Step::kMixAndGelu,
                              call.data[Step::kResult]};
    mix_channels(pointwise, call.threads);
}

}  // namespace

std::vector<Shape> result_shapes(std::string_view bytes) {
    const Step step = parse(bytes);
    std::vector<Shape> shapes;
    for (int slot : {Step::kResult, Step::kResultNorm}) {
        auto [shape, channels_last] = step.operands[slot];
        if (channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
        if (shape[0]) shapes.push_back(shape);
    }
    return shapes;
}

void run_step(std::string_view step, const std::vector<Buffer>& tensors) {
    const Call call(step, tensors);
    switch (call.kind) {
        case Step::kWarp: return warp(call);
        case Step::kMaxRelative: return max_relative(call);
        case Step::kHalve: return halve(call);
        case Step::kUpsample: return upsample(call);
        case Step::kConvolve: return convolve(call);
        case Step::kMix:
        case Step::kMixAndGelu: return mix_channels(call);
    }
    fits(false);
}

}  // namespace hsg::cpu
