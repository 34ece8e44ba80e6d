// Masks in the deformable stage. The network has no mask input, so each input's masked voxels are replaced by the other
// input's, and the displacement inside the masks is replaced by the continuation of the displacement around them.
#pragma once

#include "inpaint.h"
#include "scan.h"

namespace hsg {

// Network passes of a masked registration. Each refill is aligned by the previous pass's displacement.
constexpr int kMaskedPassCount = 2;

// A scan's mask as a function of an index of the network's inputs.
struct InputMask {
    Voxels mask;  // null: nothing is masked
    Map to_mask;
    // 1 where no masked voxel contributes to an interpolated value, falling to 0 where they contribute a fifth.
    HSG_HD float get_weight(Vec index) const { return mask.data ? mask_weight(mask.clamped(to_mask(index))) : 1.0f; }
};

// The model's grid, with x along the last axis of its arrays.
struct InputGrid {
    Extent size;
    Affine to_fixed, to_moving;  // from an index to each scan's world

    explicit InputGrid(const hsgk_alignment& alignment) {
        const Extent shape = checked_extent(alignment.shape, "", 2);
        size = {shape.z, shape.y, shape.x};
        to_fixed = checked_affine(alignment.grid_to_world, "") * reversed_axes();
        to_moving = checked_affine(alignment.affine, "") * to_fixed;
    }
};

inline InputMask make_input_mask(const Image& mask, const Affine& to_world) {
    return {mask.voxels(), (mask.to_world.inverse() * to_world).single()};
}

// Packs the network's displacement in x, y, z order, as unknown wherever either of its ends is masked.
struct MarkMaskedCells {
    Displacement displacement;
    Map to_index;
    InputMask moving, fixed;
    VectorGrid out;
    HSG_HD void operator()(int x, int y, int z) const {
        const float* components = displacement.data + displacement.size.row(y, z) + x;
        const int64_t count = displacement.size.count();
        const Vec d{components[2 * count], components[count], components[0]}, index = to_index(vec(x, y, z));
        const bool known = fixed.get_weight(index) * moving.get_weight(index + d) > 0.5f;
        out(x, y, z) = {{d.x, d.y, d.z, known ? 1.0f : 0.0f}};
    }
};

// From a cell of `displacement` to an index of `grid`.
inline Affine get_cell_to_index(const InputGrid& grid, const Displacement& displacement) {
    const double step = grid.size.x / displacement.size.x, centre = (step - 1) / 2;
    return Affine::scaling({step, step, step}, {centre, centre, centre});
}

template <class Exec>
Buffer<Packed> inpaint_masked_cells(Exec& exec, const Image& moving_mask, const Image& fixed_mask,
                                    const InputGrid& grid, const Displacement& displacement) {
    const Buffer<Packed> cells = exec.template allocate<Packed>(displacement.size.count());
    const VectorGrid vectors = dense(cells.get(), displacement.size);
    exec.for_each(vectors.size, MarkMaskedCells{displacement, get_cell_to_index(grid, displacement).single(),
                                                make_input_mask(moving_mask, grid.to_moving),
                                                make_input_mask(fixed_mask, grid.to_fixed), vectors});
    inpaint_vectors(exec, vectors);
    return cells;
}

struct UnpackCells {
    VectorGrid cells;
    float* out;
    HSG_HD void operator()(int x, int y, int z) const {
        for (int c = 0; c < 3; ++c) out[c * cells.size.count() + cells.size.row(y, z) + x] = cells(x, y, z).v[2 - c];
    }
};

// Returns a copy of `displacement`, in the same layout, that continues smoothly through both scans' masks.
template <class Exec>
Buffer<float> inpaint_displacement(Exec& exec, const Scan& moving, const Scan& fixed, const InputGrid& grid,
                                   const Displacement& displacement) {
    const Buffer<Packed> cells = inpaint_masked_cells(exec, moving.mask, fixed.mask, grid, displacement);
    const Buffer<float> result = exec.template allocate<float>(3 * displacement.size.count());
    exec.for_each(displacement.size, UnpackCells{dense(cells.get(), displacement.size), result.get()});
    return result;
}

// Maps an index of one input to the corresponding index of the other.
struct Correspondence {
    static constexpr int kInverseIterations = 12;
    Deformation deformation;  // null: the affine alone
    bool from_moving;
    HSG_HD Vec operator()(Vec index) const {
        if (!deformation.cells.data) return index;
        if (!from_moving) return index + deformation(index);
        Vec solution = index;  // damped fixed-point iteration, which converges for expansions of up to 4
        for (int n = 0; n < kInverseIterations; ++n) solution = mix(solution, index - deformation(solution), 0.5f);
        return solution;
    }
};

// Sums both inputs over the voxels that are unmasked foreground in both.
struct SumSharedForeground {
    Voxels moving, fixed;
    InputMask moving_mask, fixed_mask;
    HSG_HD Terms<2> operator()(int i, int j, int k) const {
        const int x = 2 * i, y = 2 * j, z = 2 * k;
        const float a = moving.at(x, y, z), b = fixed.at(x, y, z);
        if (!(a > kForeground && b > kForeground)) return {};
        if (moving_mask.get_weight(vec(x, y, z)) * fixed_mask.get_weight(vec(x, y, z)) < 1) return {};
        return {{a, b}};
    }
};

// Replaces the masked voxels of `values` by `gain` times the other input. A `gain` of 0 erases them.
struct FillMaskedVoxels {
    InputMask mask;
    Correspondence correspondence;
    Voxels other;
    float gain;
    float* values;
    HSG_HD void operator()(int x, int y, int z) const {
        if (mask.get_weight(vec(x, y, z)) > 0.5f) return;
        values[other.size.row(y, z) + x] = smaller(gain * other.or_zero(correspondence(vec(x, y, z))), 1.0f);
    }
};

// Fills each input's masked voxels from the other input, aligned by `displacement` or, if that is null, by the affine.
// Voxels that are masked in both become 0.
template <class Exec>
void fill_masked_inputs(Exec& exec, const Scan& moving, const Scan& fixed, const InputGrid& grid,
                        const Displacement& displacement, float* moving_input, float* fixed_input) {
    const Extent size = grid.size;
    const InputMask moving_mask = make_input_mask(moving.mask, grid.to_moving);
    const InputMask fixed_mask = make_input_mask(fixed.mask, grid.to_fixed);
    const Voxels moving_voxels{moving_input, size}, fixed_voxels{fixed_input, size};
    const auto sums = exec.template sum<2>({size.x / 2, size.y / 2, size.z / 2},
                                           SumSharedForeground{moving_voxels, fixed_voxels, moving_mask, fixed_mask});
    const float gain = float((sums[0] + 1) / (sums[1] + 1));

    Buffer<Packed> cells;
    Deformation deformation{};
    if (displacement.data) {
        // The previous fill biases the displacement just outside a mask too, so a blurred, wider mask is inpainted.
        cells = inpaint_masked_cells(exec, moving.levels[0].mask, fixed.levels[0].mask, grid, displacement);
        deformation = {dense<const Packed>(cells.get(), displacement.size),
                       get_cell_to_index(grid, displacement).inverse().single()};
    }
    if (moving.mask && fixed.mask) exec.for_each(size, FillMaskedVoxels{fixed_mask, {}, moving_voxels, 0, fixed_input});
    if (moving.mask)
        exec.for_each(size, FillMaskedVoxels{moving_mask, {deformation, true}, fixed_voxels, gain, moving_input});
    if (fixed.mask)
        exec.for_each(size, FillMaskedVoxels{fixed_mask, {deformation, false}, moving_voxels, 1 / gain, fixed_input});
}

// Checks the network's output against `grid`.
template <class Exec>
void check_displacement(Exec& exec, const InputGrid& grid, const Displacement& displacement) {
    const Extent cells = displacement.size;
    const int step = grid.size.x / cells.x;
    require(cells.x * step == grid.size.x && cells.y * step == grid.size.y && cells.z * step == grid.size.z,
            "displacement", "the displacement's shape is not the grid's, or that divided by a whole number");
    require(std::isfinite(sum_of(exec, {displacement.data, {cells.x, cells.y, 3 * cells.z}})), "displacement",
            "the model's displacement holds NaN or infinite values");
}

}  // namespace hsg
