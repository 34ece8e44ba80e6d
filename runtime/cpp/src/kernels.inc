// The table of kernels. The file that includes this one first defines `Executor`.
#include "kernels.h"
#include "kernels/core/entry.h"
#include "kernels/core/resample.h"

namespace hsg::library {

struct SwapSpace {
    FieldView field;
    HSG_HD void operator()(int x, int y, int z) const {
        float* vector = &field.x(x, y, z);
        vector[0] = -vector[0], vector[field.next] = -vector[field.next];
    }
};

struct CountNonFinite {
    FieldView field;
    HSG_HD Terms<1> operator()(int x, int y, int z) const {
        const Vec v = field.at(x, y, z);
        return {{finite(v.x + v.y + v.z) ? 0.0f : 1.0f}};
    }
};

// Counts the voxels of a field, on a lattice `step` voxels apart, that map into an image of `image_size`.
struct CountMappedInside {
    Lookup lookup;
    Extent image_size;
    int step;
    HSG_HD Terms<1> operator()(int x, int y, int z) const {
        return {{inside(lookup(step * x, step * y, step * z), image_size) ? 1.0f : 0.0f}};
    }
};

namespace {

hsgk_status swap_vectors(const hsgk_context* context, const hsgk_field* given, hsgk_error* error) {
    return guarded<Executor>(context, error, [&](Executor& exec) {
        const Field field = Field(given, "field").in_memory_order();
        exec.for_each(field.grid.size(), SwapSpace{field.view()});
    });
}

hsgk_status require_finite(const hsgk_context* context, const hsgk_field* given, hsgk_error* error) {
    return guarded<Executor>(context, error, [&](Executor& exec) {
        const Field field = Field(given, "field").in_memory_order();
        require(exec.sum<1>(field.grid.size(), CountNonFinite{field.view()})[0] == 0, "field",
                "holds NaN or infinite values");
    });
}

hsgk_status require_overlap(const hsgk_context* context, const hsgk_field* given, const hsgk_volume* source,
                            const char* name, hsgk_error* error) {
    return guarded<Executor>(context, error, [&](Executor& exec) {
        const Field field = Field(given, "field").in_memory_order();
        const Volume image(source, name);
        const Extent size = field.grid.size();
        auto overlaps_on_lattice = [&](int step) {
            const Extent lattice{(size.x - 1) / step + 1, (size.y - 1) / step + 1, (size.z - 1) / step + 1};
            return exec.sum<1>(lattice, CountMappedInside{make_lookup(field, image), image.size(), step})[0] > 0;
        };
        require(overlaps_on_lattice(8) || overlaps_on_lattice(1), name,
                "no voxel of the field maps into it; it may be in another space than the moving image");
    });
}

constexpr Kernels kTable = {hsgk_analyse,          hsgk_free_scan, hsgk_prepare,    hsgk_refill_inputs,
                            hsgk_finish,           hsgk_resample,  hsgk_map_points, hsgk_invert,
                            hsgk_inverse_residual, hsgk_jacobian,  swap_vectors,    require_finite,
                            require_overlap};

}  // namespace
}  // namespace hsg::library
