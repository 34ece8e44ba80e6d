// One call of a CPU kernel from inside another library's graph. model/fusion.h writes these into a model, as bytes.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace hsg::cpu {

struct Step {
    enum Kind : int32_t { kWarp, kMaxRelative, kHalve, kUpsample, kConvolve, kMix, kMixAndGelu };
    // The tensors that a step may have, in the order that they are passed. A norm is (2, C, 1, 1, 1): an instance
    // normalisation as gains and offsets, which the readers of its tensor have yet to apply.
    enum Slot {
        kFirst,
        kSecond,
        kFirstNorm,
        kSecondNorm,
        kWeights,
        kBias,
        kScale,
        kShift,
        kResult,
        kResultNorm,
        kSlots
    };
    static Slot norm_of(Slot input) { return input == kFirst ? kFirstNorm : kSecondNorm; }

    struct Operand {
        std::array<int64_t, 5> shape;  // (N, C, X, Y, Z), or zeros if the slot is empty
        int64_t channels_last;
    };

    Kind kind;
    int32_t threads;
    int64_t k;
    float slope, epsilon;
    Operand operands[kSlots];
};

struct Buffer {
    float* data;
    int64_t size;
};

// Both throw if the bytes aren't a step, or its tensors don't fit it. Shapes are as stored, so channels may be last.
std::vector<std::array<int64_t, 5>> result_shapes(std::string_view step);
void run_step(std::string_view step, const std::vector<Buffer>& tensors);

}  // namespace hsg::cpu
