// A dense, channels-last volume at half or twice its resolution. Planar channels are so many volumes of one channel.
#pragma once

#include <cstdint>

namespace hsg::cpu {

// Of the coarser one.
struct CoarseShape {
    int64_t volumes, x, y, z, channels;
};

// The mean of each 2x2x2 voxels. `norm` is null, or a gain for each channel and then an offset for each.
void halve(const float* fine, const float* norm, CoarseShape shape, float* coarse, int threads);

// Trilinear and cell-centred, with the border repeated.
void upsample(const float* coarse, CoarseShape shape, float* fine, int threads);

}  // namespace hsg::cpu
