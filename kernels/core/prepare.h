// prepare: the affine, the placement of the model's grid, and the network's two inputs.
#pragma once

#include "masking.h"
#include "search.h"

namespace hsg {

// Array axes L, I, A, centred on the fixed foreground. Voxels are cubes of its unit, or larger where those don't hold
// it. On a `fitted` grid they are as small as holds it, along each axis, so long as they stay near to cubes.
inline Affine place_grid(const Scan& fixed, Extent shape, bool fitted) {
    constexpr int kWorldAxis[3] = {0, 2, 1}, kSign[3] = {-1, -1, 1};
    double needed[3], spacing = fitted ? 0 : fixed.unit;
    for (int a = 0; a < 3; ++a) {
        const int i = kWorldAxis[a];
        needed[a] = (fixed.box.high[i] - fixed.box.low[i] + 11.9 * fixed.unit) / larger(shape[a] - 2, 1);
        spacing = larger(spacing, needed[a]);
    }
    Affine grid = Affine::scaling({0, 0, 0});
    Point origin;
    for (int a = 0; a < 3; ++a) {
        const int i = kWorldAxis[a];
        grid.m[i][a] = kSign[a] * (fitted ? larger(needed[a], 0.9 * spacing) : spacing);
        origin[i] = (fixed.box.low[i] + fixed.box.high[i] - grid.m[i][a] * (shape[a] - 1)) / 2;
    }
    if (fitted) return Affine::translation(origin) * grid;
    // On the fixed image's own voxel centres, a 1 mm scan reaches the network unblurred.
    const Affine& to_world = fixed.image.to_world;
    Point index = to_world.inverse()(origin);
    for (int a = 0; a < 3; ++a)
        if (to_world.spacing(a) < 1.5 * spacing) index[a] = std::round(index[a]);
    return Affine::translation(to_world(index)) * grid;
}

template <bool OnVoxels>  // every point is a voxel's centre, so there is nothing to blend
struct SampleInput {
    Voxels image;
    Map to_image;
    View other;
    Extent size;
    float* out;
    bool swapped;  // visit rows along z first, where that is the order in which the image's cache lines are reused

    template <int N>
    HSG_HD void run(int x, int j, int k) const {
        const int y = swapped ? k : j, z = swapped ? j : k;
        Cells<N> cells;
        float keep[N];
        int any = 0;
        for (int i = 0; i < N; ++i) {
            const Vec p = to_image(vec(x + i, y, z));
            const int shown = inside(p, image.size) & other.holds(vec(x + i, y, z));
            keep[i] = float(shown), any |= shown;
            if (OnVoxels) cells.offset[i] = image.grid().nearest_offset(p);
            else cells.set(i, p, image.grid());
        }
        float* row = out + size.row(y, z) + x;
        if (!any) {
            for (int i = 0; i < N; ++i) row[i] = 0;
        } else if (OnVoxels) {
            for (int i = 0; i < N; ++i) row[i] = keep[i] * image.data[cells.offset[i]];
        } else {
            const Corners<N, float> corners(cells, image.grid());
            for (int i = 0; i < N; ++i) row[i] = keep[i] * clamp(corners.blend(i, cells).value, 0.0f, 1.0f);
        }
    }
    HSG_HD void operator()(int x, int y, int z) const { run<1>(x, y, z); }
};

// Anatomy that the other scan's field of view cuts off is left out, or the network would squeeze it in.
template <class Exec>
void sample_input(Exec& exec, const Scan& scan, const Affine& to_world, const View& other, Extent size, float* out) {
    const Image image = shrink(exec, scan.image, 1.25 * std::cbrt(std::fabs(to_world.determinant())));
    const Affine to_image = image.to_world.inverse() * to_world;
    bool on_voxels = true;
    for (const auto& row : to_image.m)
        for (double value : row) on_voxels &= std::fabs(value - std::round(value)) < 1e-6;
    const bool swapped = std::fabs(to_image.m[0][2]) > std::fabs(to_image.m[0][1]);
    const Extent visit = swapped ? Extent{size.x, size.z, size.y} : size;
    if (on_voxels)
        exec.for_each(visit, SampleInput<true>{image.voxels(), to_image.single(), other, size, out, swapped});
    else exec.for_each(visit, SampleInput<false>{image.voxels(), to_image.single(), other, size, out, swapped});
}

// Fades a head out a few millimetres past the other scan's brain. The ball keeps dark ventricles from making holes.
struct KeepBrain {
    Voxels blurred;
    Map to_blurred, to_ball;
    Extent size;
    float* values;
    HSG_HD void operator()(int x, int y, int z) const {
        float& value = values[size.row(y, z) + x];
        const Vec p = to_ball(vec(x, y, z));
        if (value > 0 && dot(p, p) > 1)
            value *= clamp((blurred.or_zero(to_blurred(vec(x, y, z))) - 0.12f) * 10, 0.0f, 1.0f);
    }
};

template <class Exec>
void keep_brain(Exec& exec, const Scan& brain, const Affine& to_world, Extent size, float* head) {
    const Image& blurred = brain.levels[kLevels - 1].image;
    const double r = brain.radius;
    const Affine to_ball = Affine::scaling({r, r, r}, brain.centre).inverse() * to_world;
    exec.for_each(size, KeepBrain{blurred.voxels(), (blurred.to_world.inverse() * to_world).single(), to_ball.single(),
                                  size, head});
}

template <class Exec>
hsgk_alignment prepare(Exec& exec, const Scan& moving, const Scan& fixed, Extent shape, bool fitted, const Affine* init,
                       bool search, float* moving_input, float* fixed_input) {
    const Found found = search ? find_affine(exec, moving, fixed, init) : Found{init ? *init : Affine{}, false, false};
    const Affine grid = place_grid(fixed, shape, fitted);
    const Affine to_fixed = grid * reversed_axes(), to_moving = found.affine * to_fixed;
    const Extent size{shape.z, shape.y, shape.x};
    sample_input(exec, fixed, to_fixed, moving.view(to_moving), size, fixed_input);
    sample_input(exec, moving, to_moving, fixed.view(to_fixed), size, moving_input);
    const bool moving_head = only_first_has_skull(exec, moving, fixed, found.affine.inverse());
    const bool fixed_head = only_first_has_skull(exec, fixed, moving, found.affine);
    if (moving_head) keep_brain(exec, fixed, to_fixed, size, moving_input);
    if (fixed_head) keep_brain(exec, moving, to_moving, size, fixed_input);
    const bool masked = moving.mask || fixed.mask;
    hsgk_alignment alignment{};
    for (int a = 0; a < 3; ++a) alignment.shape[a] = shape[a];
    alignment.searched = search, alignment.retried = found.retried, alignment.mirrored = found.mirrored;
    alignment.one_skull = moving_head || fixed_head, alignment.pass_count = masked ? kMaskedPassCount : 1;
    grid.to_rows(alignment.grid_to_world);
    found.affine.to_rows(alignment.affine);
    if (masked) fill_masked_inputs(exec, moving, fixed, InputGrid(alignment), {}, moving_input, fixed_input);
    return alignment;
}

}  // namespace hsg
