// A 1x1x1 convolution in FP32 with what lies around it, in one pass: out = gelu(weights x + bias) + residual.
#pragma once

#include <cstdint>

namespace hsg::cpu {

// All dense and channels-last. A norm is a gain for each channel and then an offset for each, applied as it is read.
struct Pointwise {
    int64_t voxels;
    int inputs, outputs;
    const float *x, *weights;                             // (outputs, inputs)
    const float *norm, *bias, *residual, *residual_norm;  // each may be null
    bool gelu;
    float* out;
};

void mix_channels(const Pointwise& pointwise, int threads);

}  // namespace hsg::cpu
