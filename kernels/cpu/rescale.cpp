#include "rescale.h"

#include <algorithm>
#include <vector>

#include "../core/base.h"
#include "machine.h"
#include "pool.h"

namespace hsg::cpu {

void halve(const float* fine, const float* norm, CoarseShape shape, float* coarse, int threads) {
    const int64_t channels = shape.channels, row = 2 * shape.z * channels, plane = 2 * shape.y * row;
    const Isa isa = best_isa();
    Pool(threads).run(int(shape.volumes * shape.x), [&](int x, int) {
        run_up_to_avx2(isa, [=] {
            const auto square = [&](const float* p) { return (p[0] + p[channels]) + (p[row] + p[row + channels]); };
            float* to = coarse + x * shape.y * shape.z * channels;
            for (int64_t y = 0; y < shape.y; ++y)
                for (int64_t z = 0; z < shape.z; ++z, to += channels) {
                    const float* from = fine + 2 * (x * plane + y * row + z * channels);
                    HSG_INDEPENDENT
                    for (int64_t c = 0; c < channels; ++c) {
                        const float mean = 0.125f * (square(from + c) + square(from + plane + c));
                        to[c] = norm ? mean * norm[c] + norm[channels + c] : mean;
                    }
                }
        });
    });
}

void upsample(const float* coarse, CoarseShape shape, float* fine, int threads) {
    const int64_t channels = shape.channels, row = shape.z * channels, plane = shape.y * row;
    // A fine voxel takes three quarters of the coarse one that holds it, and the rest of the next nearest.
    const auto blend = [](float own, float other) { return own + 0.25f * (other - own); };
    const auto to_other = [](int64_t at, int64_t n) {
        return std::clamp<int64_t>(at / 2 + at % 2 * 2 - 1, 0, n - 1) - at / 2;
    };
    const Isa isa = best_isa();
    Pool pool(threads);
    std::vector<std::vector<float>> rows(pool.threads(), std::vector<float>(row + 2 * channels));
    pool.run(int(2 * shape.volumes * shape.x), [&](int x, int worker) {
        run_up_to_avx2(isa, [=, line = rows[worker].data() + channels] {
            for (int64_t y = 0; y < 2 * shape.y; ++y) {
                const float* from = coarse + x / 2 * plane + y / 2 * row;
                const int64_t dx = to_other(x % (2 * shape.x), shape.x) * plane, dy = to_other(y, shape.y) * row;
                HSG_INDEPENDENT
                for (int64_t n = 0; n < row; ++n)
                    line[n] = blend(blend(from[n], from[n + dy]), blend(from[n + dx], from[n + dx + dy]));
                std::copy_n(line, channels, line - channels), std::copy_n(line + row - channels, channels, line + row);
                float* to = fine + (x * 2 * shape.y + y) * 2 * row;
                const auto along_z = [&](int64_t width) {
                    HSG_INDEPENDENT
                    for (int64_t n = 0; n < row; n += width)
                        for (int64_t c = 0; c < width; ++c) {
                            to[2 * n + c] = blend(line[n + c], line[n + c - width]);
                            to[2 * n + width + c] = blend(line[n + c], line[n + c + width]);
                        }
                };
                if (channels == 1) along_z(1);  // so that the row becomes the vector
                else along_z(channels);
            }
        });
    });
}

}  // namespace hsg::cpu
