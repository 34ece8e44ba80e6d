// clang-format off
#include "vectors.h"
// clang-format on

#include <algorithm>
#include <vector>

#include "pointwise.h"
#include "pool.h"

HSG_INLINE_ALL_BEGIN
namespace hsg::cpu {
namespace {

constexpr int kVoxels = 6;  // at a time: with two vectors of sums each, they nearly fill AVX2's registers
constexpr int kTask = 256 * kVoxels;

// With erf from formula 7.1.28 of Abramowitz and Stegun, which is within 3e-7.
template <class V>
HSG_HD V gelu(const V& x) {
    const V size = x < 0.f ? -x : x, t = size * 0.70710678f;
    V power = t * 4.30638e-5f + 2.765672e-4f;
    for (float coefficient : {1.520143e-4f, 9.2705272e-3f, 4.22820123e-2f, 7.05230784e-2f, 1.f})
        power = power * t + coefficient;
    for (int n = 0; n < 4; ++n) power *= power;
    return 0.5f * (x + size - size / power);
}

template <class V>
class Mixer {
    static constexpr int L = sizeof(V) / sizeof(float);

public:
    // The input's norm goes into the weights and the bias.
    explicit Mixer(const Pointwise& p)
        : p_(p), width_(ceil_div(p.outputs, L) * L), table_(size_t(p.inputs + kRows) * width_) {
        for (int o = 0; o < p.outputs; ++o) {
            double bias = p.bias ? p.bias[o] : 0;
            for (int c = 0; c < p.inputs; ++c) {
                const float weight = p.weights[size_t(o) * p.inputs + c];
                table_[size_t(kRows + c) * width_ + o] = p.norm ? weight * p.norm[c] : weight;
                if (p.norm) bias += double(weight) * p.norm[p.inputs + c];
            }
            table_[kBias * width_ + o] = float(bias);
            table_[kGain * width_ + o] = p.residual_norm ? p.residual_norm[o] : 1;
            table_[kOffset * width_ + o] = p.residual_norm ? p.residual_norm[p.outputs + o] : 0;
        }
    }

    void run(int task) const {
        int64_t voxel = int64_t(task) * kTask;
        const int64_t end = std::min(voxel + kTask, p_.voxels);
        for (; voxel + kVoxels <= end; voxel += kVoxels) across<kVoxels>(voxel);
        for (; voxel < end; ++voxel) across<1>(voxel);
    }

private:
    enum Row { kBias, kGain, kOffset, kRows };  // of the table; the weights follow

    template <int N>
    void across(int64_t voxel) const {
        int o = 0;
        for (; o + 2 * L <= width_; o += 2 * L) block<N, 2>(voxel, o);
        if (o < width_) block<N, 1>(voxel, o);
    }

    // N voxels by M vectors of outputs.
    template <int N, int M>
    void block(int64_t voxel, int first) const {
        const float *x = p_.x + voxel * p_.inputs, *table = table_.data() + first;
        const size_t inputs = p_.inputs, width = width_;
        V sums[N][M], weights[M];
        HSG_UNROLL
        for (int n = 0; n < N; ++n) load(table + kBias * width, L, sums[n]);
        for (size_t c = 0; c < inputs; ++c) {
            load(table + (kRows + c) * width, L, weights);
            HSG_UNROLL
            for (int n = 0; n < N * M; ++n) sums[n / M][n % M] += weights[n % M] * x[n / M * inputs + c];
        }
        HSG_UNROLL
        for (int n = 0; n < N * M; ++n) finish(sums[n / M][n % M], voxel + n / M, first + n % M * L);
    }

    void finish(const V& sum, int64_t voxel, int first) const {
        const int64_t at = voxel * p_.outputs + first;
        const float *gain = &table_[kGain * width_ + first], *offset = &table_[kOffset * width_ + first];
        V value = p_.gelu ? gelu(sum) : sum;
        if (first + L <= p_.outputs) {
            if (p_.residual) value += load<V>(p_.residual + at) * load<V>(gain) + load<V>(offset);
            return store(p_.out + at, value);
        }
        float lanes[L];
        store(lanes, value);
        for (int o = 0; o < p_.outputs - first; ++o)
            p_.out[at + o] = p_.residual ? lanes[o] + (p_.residual[at + o] * gain[o] + offset[o]) : lanes[o];
    }

    const Pointwise p_;
    int width_;
    std::vector<float> table_;
};

}  // namespace

void mix_channels(const Pointwise& pointwise, int threads) {
    with_widest([&](auto isa) {
        const Mixer<typename decltype(isa)::Vector> mixer(pointwise);
        Pool(threads).run(int((pointwise.voxels + kTask - 1) / kTask),
                          [&](int task, int) { isa.run([&] { mixer.run(task); }); });
    });
}

}  // namespace hsg::cpu
HSG_INLINE_ALL_END
