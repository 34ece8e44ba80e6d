// A zero-padded 3x3x3 convolution in FP32, with an eighth of the usual multiplications. It joins, upsamples and
// normalises its inputs as it reads them, so that those tensors are never stored.
#pragma once

#include <vector>

namespace hsg::cpu {

// Some of the input's channels, dense and channels-last.
struct Features {
    const float* data;
    int channels;
    bool coarse;        // half the output's size: upsampled trilinearly, cell-centred
    const float* norm;  // null, or a gain for each channel and then an offset for each
};

struct Convolution {
    int size[3], outputs;
    std::vector<Features> sources;
    const float* weights;  // (outputs, inputs, 3, 3, 3)
    const float* bias;     // or null
    float slope;           // of the leaky ReLU that follows; 1 for none
    float* out;
    bool channels_last, measured;
};

struct Moments {
    double sum, squares;
};

// Returns the moments of each output channel, if it is `measured`. Nothing depends on the number of threads, but the
// last bits depend on the instruction set.
std::vector<Moments> convolve(const Convolution& convolution, int threads);

}  // namespace hsg::cpu
