// Harmonic inpainting of a vector field, by a coarse-to-fine multigrid pass.
#pragma once

#include "compose.h"

namespace hsg {

// In the grids of this file v[0..2] is the vector, and v[3] is its weight: positive where it is known, 0 elsewhere.
using VectorGrid = Strided<Packed>;

// Writes the weighted mean of each 2 x 2 x 2 block of `fine`.
struct RestrictVectors {
    VectorGrid fine, coarse;
    HSG_HD void operator()(int x, int y, int z) const {
        Packed sum{};
        for (int n = 0; n < 8; ++n) {
            const Packed child =
                fine(smaller(2 * x + (n & 1), fine.size.x - 1), smaller(2 * y + (n >> 1 & 1), fine.size.y - 1),
                     smaller(2 * z + (n >> 2), fine.size.z - 1));
            for (int c = 0; c < 3; ++c) sum.v[c] += child.v[3] * child.v[c];
            sum.v[3] += child.v[3];
        }
        const float scale = 1 / larger(sum.v[3], 1e-20f);
        coarse(x, y, z) = {{scale * sum.v[0], scale * sum.v[1], scale * sum.v[2], sum.v[3] / 8}};
    }
};

// Initializes the unknown vectors of `fine` by trilinear interpolation of the coarser level.
struct ProlongVectors {
    Deformation coarse;
    VectorGrid fine;
    HSG_HD void operator()(int x, int y, int z) const {
        if (fine(x, y, z).v[3] > 0) return;
        const Vec value = coarse(vec(x, y, z));
        fine(x, y, z) = {{value.x, value.y, value.z, 0}};
    }
};

// One colour of a red-black successive over-relaxation sweep of Laplace's equation, with a Neumann border.
struct RelaxVectors {
    static constexpr float kOverRelaxation = 1.4f;
    VectorGrid grid;
    int colour;
    HSG_HD void operator()(int half_x, int y, int z) const {
        const int x = 2 * half_x + ((y + z + colour) & 1);
        if (x >= grid.size.x || grid(x, y, z).v[3] > 0) return;
        const Packed neighbours[6] = {grid(larger(x - 1, 0), y, z), grid(smaller(x + 1, grid.size.x - 1), y, z),
                                      grid(x, larger(y - 1, 0), z), grid(x, smaller(y + 1, grid.size.y - 1), z),
                                      grid(x, y, larger(z - 1, 0)), grid(x, y, smaller(z + 1, grid.size.z - 1))};
        for (int c = 0; c < 3; ++c) {
            float sum = 0;
            for (const Packed& neighbour : neighbours) sum += neighbour.v[c];
            grid(x, y, z).v[c] = mix(grid(x, y, z).v[c], sum / 6, kOverRelaxation);
        }
    }
};

// Replaces the unknown vectors of `grid` by the harmonic continuation of the known ones. Each side is at least 2.
template <class Exec>
void inpaint_vectors(Exec& exec, const VectorGrid& grid, int sweep_count = 6) {
    const Extent size = grid.size;
    if (smaller(size.x, smaller(size.y, size.z)) >= 4) {
        const Extent half{(size.x + 1) / 2, (size.y + 1) / 2, (size.z + 1) / 2};
        const Buffer<Packed> coarse = exec.template allocate<Packed>(half.count());
        exec.for_each(half, RestrictVectors{grid, dense(coarse.get(), half)});
        inpaint_vectors(exec, dense(coarse.get(), half), smaller(2 * sweep_count, 24));
        const Map to_coarse = Affine::scaling({0.5, 0.5, 0.5}, {-0.25, -0.25, -0.25}).single();
        exec.for_each(size, ProlongVectors{{dense<const Packed>(coarse.get(), half), to_coarse}, grid});
    }
    for (int n = 0; n < 2 * sweep_count; ++n)
        exec.for_each({(size.x + 1) / 2, size.y, size.z}, RelaxVectors{grid, n & 1});
}

}  // namespace hsg
