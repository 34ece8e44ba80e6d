// Convolution on tensor cores for narrow layers, fused with the elementwise operations before and after it.
//
// A block computes 4 x 8 x 8 voxels. It stages their inputs in shared memory, one group of channel packs at a time.
// A warp computes 2 x 4 x 8 of them as four matrix products, one per y, which share the rows that they load.
// For each (dx, dy), the products run over slots (dz, pack of the group), two at a time; an odd last slot is paired
// with zero weights. So the weights' axes are: output pack, group, dx, slot pair, dy, lane, and that lane's 4 halves.
#include "inference_api.h"
#include "tensor_core.h"

namespace hsg::ops {

constexpr int kPack = 8, kBlockThreads = 128;
constexpr int kTileX = 4, kTileY = 8, kTileZ = 8, kTileVoxels = kTileX * kTileY * kTileZ, kWarpRows = 4;

// An FP16 or FP32 tensor, accessed one pack of channels at a time. `data` is null for an absent one.
struct PackedTensor {
    View<char> layout{};  // in packs for FP16, and in elements for FP32
    bool is_half = false;

    PackedTensor() = default;
    PackedTensor(const hsgk_tensor* tensor, const char* name) {
        if (!tensor) return;
        is_half = checked(tensor, name).precision == HSGK_FP16;
        require(!is_half || packs({tensor}, kChannelAxis, kPack), name,
                "an FP16 tensor must be channels-last, with aligned packs of 8 channels");
        layout = view<char>(*tensor, kChannelAxis, is_half ? kPack : 1);
    }

    template <class T>
    HSG_HD T* get_address(const Index& at, int channel) const {
        return reinterpret_cast<T*>(layout.data) + at.n * layout.batch_stride + (layout.offset(at.p) + channel * layout.channel_stride);
    }
    HSG_HD Halves<kPack> load_halves(const Index& at) const { return *get_address<Halves<kPack>>(at, at.c); }
    // Channels past the last one are zero.
    HSG_HD Lanes<float, kPack> load_floats(const Index& at) const {
        if (is_half) return widened(load_halves(at));
        const float* first = get_address<float>(at, kPack * at.c);
        return each_lane<float, kPack>(
            [&](int i) { return kPack * at.c + i < layout.channels ? first[i * layout.channel_stride] : 0.0f; });
    }
    HSG_HD void store(const Index& at, const Lanes<float, kPack>& values) const {
        if (is_half) return narrow(*get_address<Halves<kPack>>(at, at.c), values);
        float* first = get_address<float>(at, kPack * at.c);
        HSG_UNROLL
        for (int i = 0; i < kPack; ++i)
            if (kPack * at.c + i < layout.channels) first[i * layout.channel_stride] = values[i];
    }
};

struct Convolution {
    hsgk_convolution layer;
    PackedTensor x, input_multiplier, multiplier, residual, out;
    int input_packs, group_count;
    cuda::Divisor tiles[3];

    HSG_HD bool contains(const Index& at) const {
        const int* size = x.layout.size;
        return (unsigned(at.p[0]) < unsigned(size[0])) & (unsigned(at.p[1]) < unsigned(size[1])) & (unsigned(at.p[2]) < unsigned(size[2]));
    }

    HSG_HD Lanes<float, kPack> activate(const Lanes<float, kPack>& sums) const {
        const float parameter = layer.activation_parameter;
        if (layer.activation == HSGK_LEAKY_RELU)
            return each_lane<float, kPack>([&](int i) { return sums[i] < 0 ? parameter * sums[i] : sums[i]; });
        if (layer.activation == HSGK_TANH) return each_lane<float, kPack>([&](int i) { return tanhf(sums[i]); });
        if (layer.activation != HSGK_RMS_NORM) return sums;
        float squares = 0;
        HSG_UNROLL
        for (int i = 0; i < kPack; ++i) squares += sums[i] * sums[i];
        return sums * (1 / sqrtf(squares / kPack + parameter));
    }

    HSG_HD void store_output(const Index& at, const Lanes<float, kPack>& sums) const {
        Lanes<float, kPack> values = activate(sums) * layer.scale;
        if (multiplier.layout.data) values = values * multiplier.load_floats(at);
        if (residual.layout.data) values = values + residual.load_floats(at);
        out.store(at, values);
    }
};

// Fills `staged` with load(index) for `Packs` packs of a tile that starts at `corner`, and with zeros outside the input.
template <int Packs, int SideY, int SideZ, int Voxels, class Load>
__device__ __forceinline__ void stage_tile(const Convolution& op, const Index& corner, Halves<kPack>* staged, Load load) {
    HSG_UNROLL
    for (int first = 0; first < Voxels; first += kBlockThreads) {
        const int voxel = first + threadIdx.x;
        Index at{corner.n, corner.c, {corner.p[0] + voxel / (SideY * SideZ), corner.p[1] + voxel / SideZ % SideY, corner.p[2] + voxel % SideZ}};
        HSG_UNROLL
        for (int pack = 0; pack < Packs; ++pack, ++at.c)
            if (voxel < Voxels) staged[pack * Voxels + voxel] = op.contains(at) & (at.c < op.input_packs) ? load(at) : Halves<kPack>{};
    }
}

// Four resident blocks leave 128 registers a thread, with which the wider 3x3x3 variants spill on some architectures.
template <int KernelSize, int InputPacks, int OutputPacks>
__global__ void __launch_bounds__(kBlockThreads, KernelSize * OutputPacks > 3 ? 3 : 4) convolve_tile(const Convolution op) {
    constexpr int kHalo = KernelSize - 1, kSideY = kTileY + kHalo, kSideZ = kTileZ + kHalo;
    constexpr int kStagedVoxels = (kTileX + kHalo) * kSideY * kSideZ, kSlots = KernelSize * InputPacks, kPairs = (kSlots + 1) / 2;
    constexpr int kGroupWeights = KernelSize * kPairs * KernelSize * 32;
    constexpr int kStagedPacks = InputPacks * kStagedVoxels, kSumPacks = OutputPacks * kTileVoxels;
    __shared__ union {
        Halves<kPack> inputs[kStagedPacks];
        Lanes<float, kPack> sums[kSumPacks];
    } shared;

    uint32_t block = blockIdx.x;
    const int z0 = kTileZ * op.tiles[2].split(block), y0 = kTileY * op.tiles[1].split(block), x0 = kTileX * op.tiles[0].split(block);
    const int batch = int(block), first_output = blockIdx.y * OutputPacks;
    const int lane = threadIdx.x % 32, warp_x = threadIdx.x / 64 * 2, warp_y = threadIdx.x / 32 % 2 * kWarpRows;

    float sums[OutputPacks][kWarpRows][4];
    HSG_UNROLL
    for (int n = 0; n < OutputPacks; ++n)
        for (int i = 0; i < 4 * kWarpRows; ++i) sums[n][i / 4][i % 4] = op.layer.bias[(first_output + n) * kPack + lane % 4 * 2 + i % 2];

    for (int group = 0; group < op.group_count; ++group) {
        const Index corner{batch, group * InputPacks, {x0 - kHalo / 2, y0 - kHalo / 2, z0 - kHalo / 2}};
        auto stage = [&](auto load) { stage_tile<InputPacks, kSideY, kSideZ, kStagedVoxels>(op, corner, shared.inputs, load); };
        if (KernelSize == 1 && op.input_multiplier.layout.data) {
            stage([&](Index at) {
                const Halves<kPack> values = op.x.load_halves(at);
                at.c %= op.input_multiplier.layout.channels;
                const Halves<kPack> factors = op.input_multiplier.load_halves(at);
                return Halves<kPack>::of([&](int i) { return __hmul2(values.pair(i), factors.pair(i)); });
            });
        } else if (InputPacks > 1 || op.x.is_half) {
            stage([&](const Index& at) { return op.x.load_halves(at); });
        } else {
            stage([&](const Index& at) {
                Halves<kPack> values;
                narrow(values, op.x.load_floats(at));
                return values;
            });
        }
        __syncthreads();

        const auto* weights = static_cast<const Halves<4>*>(op.layer.weights) + (first_output * op.group_count + group) * kGroupWeights;
#pragma unroll 1
        for (int dx = 0; dx < KernelSize; ++dx) {
            const Halves<kPack>* plane = shared.inputs + ((warp_x + dx) * kSideY + warp_y) * kSideZ;
            auto get_slot = [&](int slot) { return plane + slot % InputPacks * kStagedVoxels + slot / InputPacks; };
            HSG_UNROLL
            for (int pair = 0; pair < kPairs; ++pair) {
                const Halves<kPack>*low = get_slot(2 * pair), *high = get_slot(smaller(2 * pair + 1, kSlots - 1));
                LeftOperand rows[kWarpRows + kHalo];
                HSG_UNROLL
                for (int y = 0; y < kWarpRows + kHalo; ++y) rows[y] = load_left_operand(low + y * kSideZ, high + y * kSideZ, kSideY * kSideZ, lane);
                HSG_UNROLL
                for (int dy = 0; dy < KernelSize; ++dy) {
                    HSG_UNROLL
                    for (int n = 0; n < OutputPacks; ++n) {
                        const auto* right = weights + n * op.group_count * kGroupWeights + ((dx * kPairs + pair) * KernelSize + dy) * 32;
                        HSG_UNROLL
                        for (int y = 0; y < kWarpRows; ++y) multiply_accumulate(sums[n][y], rows[y + dy], right, lane);
                    }
                }
            }
        }
        __syncthreads();
    }

    // Transposed through shared memory, so that each thread has all 8 channels of a voxel.
    HSG_UNROLL
    for (int n = 0; n < OutputPacks; ++n) {
        HSG_UNROLL
        for (int i = 0; i < 4 * kWarpRows; ++i) {
            const int voxel = ((warp_x + i % 4 / 2) * kTileY + warp_y + i / 4) * kTileZ + lane / 4;
            shared.sums[voxel * OutputPacks + n][lane % 4 * 2 + i % 2] = sums[n][i / 4][i % 4];
        }
    }
    __syncthreads();
#pragma unroll 2
    for (int first = 0; first < kSumPacks; first += kBlockThreads) {
        const int item = first + threadIdx.x, voxel = item / OutputPacks;
        const Index at{batch, first_output + item % OutputPacks, {x0 + voxel / (kTileY * kTileZ), y0 + voxel / kTileZ % kTileY, z0 + voxel % kTileZ}};
        if (op.contains(at)) op.store_output(at, shared.sums[item]);
    }
}

namespace {

// With fewer tiles than this, each block takes one output pack, so that there are enough blocks to fill a large GPU.
constexpr int kMinTilesForWideBlocks = 200;

void launch_convolution(const Convolution& op, int output_packs, cudaStream_t stream) {
    const unsigned tile_count = op.x.layout.batch * op.tiles[0].value() * op.tiles[1].value() * op.tiles[2].value();
    auto is_output_width = [&](int width) { return tile_count >= kMinTilesForWideBlocks && output_packs % width == 0; };
    with_width<3>([&](int size) { return size == op.layer.kernel_size; }, [&](auto size) {
        with_width<3, 2>([&](int width) { return width == op.layer.packs_per_group; }, [&](auto inputs) {
            with_width<3, 2>(is_output_width, [&](auto outputs) {
                constexpr int kOutputPacks = decltype(outputs)::value;
                cuda::launch(convolve_tile<decltype(size)::value, decltype(inputs)::value, kOutputPacks>,
                             dim3(tile_count, output_packs / kOutputPacks), kBlockThreads, stream, op);
            });
        });
    });
}

}  // namespace
}  // namespace hsg::ops

using namespace hsg::ops;
using hsg::require;
using hsg::cuda::blocks_for;
using hsg::cuda::Queue;

extern "C" hsgk_status hsgk_convolve(const hsgk_context* context, const hsgk_tensor* x, const hsgk_convolution* layer,
                                     const hsgk_tensor* input_multiplier, const hsgk_tensor* multiplier,
                                     const hsgk_tensor* residual, const hsgk_tensor* out, hsgk_error* error) {
    return hsg::guarded<Queue>(context, error, [&](Queue& queue) {
        require(layer && layer->weights && layer->bias, "layer", "the layer, its weights or its bias is a null pointer");
        require(layer->kernel_size == 1 || layer->kernel_size == 3, "layer", "kernel_size must be 1 or 3");
        require(layer->packs_per_group >= 1 && layer->packs_per_group <= 3, "layer", "packs_per_group must be 1, 2 or 3");
        const int64_t channels = checked(out, "out").shape[kChannelAxis];
        require(has_shape(*out, channels, checked(x, "x")), "out", "out must have the batch and size of x");
        require(x->precision == HSGK_FP16 || layer->packs_per_group == 1, "x", "an FP32 input needs packs_per_group 1");
        require(layer->activation != HSGK_RMS_NORM || channels == kPack, "out", "HSGK_RMS_NORM needs 8 output channels");
        for (const hsgk_tensor* operand : {multiplier, residual})
            require(!operand || has_shape(*operand, channels, *out), "", "multiplier and residual must have the shape of out");
        require(!input_multiplier || (layer->kernel_size == 1 && x->precision == HSGK_FP16 && input_multiplier->precision == HSGK_FP16 &&
                                      has_shape(*input_multiplier, input_multiplier->shape[kChannelAxis], *x)),
                "input_multiplier", "input_multiplier needs kernel_size 1, FP16, and the batch and size of x");
        const int input_packs = blocks_for(x->shape[kChannelAxis], kPack);
        const Convolution op{*layer,
                             {x, "x"},
                             {input_multiplier, "input_multiplier"},
                             {multiplier, "multiplier"},
                             {residual, "residual"},
                             {out, "out"},
                             input_packs,
                             int(blocks_for(input_packs, layer->packs_per_group)),
                             {int(blocks_for(x->shape[2], kTileX)), int(blocks_for(x->shape[3], kTileY)), int(blocks_for(x->shape[4], kTileZ))}};
        launch_convolution(op, blocks_for(channels, kPack), queue.stream);
    });
}
