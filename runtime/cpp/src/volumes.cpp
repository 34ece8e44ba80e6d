#include "volumes.h"

#include <algorithm>
#include <vector>

#include "kernels/core/field.h"

namespace hsg::library {
namespace {

static_assert(HSG_FLOAT64 - HSG_UINT8 == HSGK_FLOAT64 - HSGK_UINT8, "the two lists of types run in step");

struct Axis {
    int64_t stride, side;
};

std::vector<Axis> axes_of(const hsgk_volume& v) {
    return {{v.strides[0], v.shape[0]}, {v.strides[1], v.shape[1]}, {v.strides[2], v.shape[2]}};
}

// Strides left unset would give a quiet wrong answer, and threads would race for an output's shared elements.
void require_distinct(std::vector<Axis> axes, const char* name, Use use) {
    axes.erase(std::remove_if(axes.begin(), axes.end(), [](Axis axis) { return axis.side == 1; }), axes.end());
    std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return std::abs(a.stride) < std::abs(b.stride); });
    int64_t span = 0;
    for (const Axis& axis : axes) {
        require(axis.stride != 0, name, "a stride is 0");
        require(use == Use::read || std::abs(axis.stride) > span, name, "the strides make voxels share memory");
        span += std::abs(axis.stride) * (axis.side - 1);
    }
}

hsgk_volume converted(const hsg_volume* v, const char* name, int32_t space) {
    require(v, name, "is a null pointer");
    require(v->space == HSG_RAS || v->space == HSG_LPS, name, "the space must be HSG_RAS or HSG_LPS");
    require(v->memory == HSG_HOST || v->memory == HSG_CUDA, name, "the memory must be HSG_HOST or HSG_CUDA");
    hsgk_volume result{v->data, v->type > 0 ? v->type - HSG_UINT8 : -1, {}, {}, {}};
    std::copy_n(v->shape, 3, result.shape);
    std::copy_n(v->strides, 3, result.strides);
    for (int i = 0; i < 16; ++i) result.to_world[i] = i < 8 && v->space != space ? -v->to_world[i] : v->to_world[i];
    return result;
}

}  // namespace

hsgk_volume checked(const hsg_volume* volume, const char* name, int32_t space, Use use) {
    const hsgk_volume result = converted(volume, name, space);
    Volume{&result, name};  // the kernels' own checks, before any work is done
    require_distinct(axes_of(result), name, use);
    return result;
}

hsgk_field checked(const hsg_field* field, const char* name, Use use) {
    require(field, name, "is a null pointer");
    const hsgk_field result{converted(&field->volume, name, field->volume.space), field->component_stride};
    Field{&result, name};
    require(std::fabs(double(result.component_stride)) < INT32_MAX, name, "the component stride is past 2^31 elements");
    std::vector<Axis> axes = axes_of(result.volume);
    axes.push_back({result.component_stride, 3});
    require_distinct(axes, name, use);
    return result;
}

void require_same_grid(const hsgk_volume& volume, const char* name, const hsgk_volume& grid, const char* grid_name) {
    if (!std::equal(grid.shape, grid.shape + 3, volume.shape))
        throw BadInput(name, std::string("its shape is not that of ") + grid_name);
    // Loose enough for a matrix that has been through float32.
    auto near = [](double a, double b) { return std::fabs(a - b) <= 1e-5 * std::max(1.0, std::fabs(a)); };
    if (!std::equal(grid.to_world, grid.to_world + 16, volume.to_world, near))
        throw BadInput(name, std::string("its matrix is not that of ") + grid_name);
}

std::array<double, 16> swap_space(const double* matrix, int32_t space) {
    std::array<double, 16> result;
    for (int i = 0; i < 16; ++i) result[i] = space == HSG_LPS && (i / 4 < 2) != (i % 4 < 2) ? -matrix[i] : matrix[i];
    return result;
}

}  // namespace hsg::library

hsg_volume hsg_dense_volume(const void* data, int32_t type, const int64_t shape[3], const double to_world[16],
                            int32_t space) {
    hsg_volume volume{const_cast<void*>(data), type, space, HSG_HOST, {}, {}, {}};
    if (shape) std::copy_n(shape, 3, volume.shape);
    if (to_world) std::copy_n(to_world, 16, volume.to_world);
    if (hsg_voxel_count(&volume))
        volume.strides[0] = 1, volume.strides[1] = shape[0], volume.strides[2] = shape[0] * shape[1];
    return volume;
}

hsg_volume hsg_volume_like(const hsg_volume* grid, void* data, int32_t type) {
    return grid ? hsg_dense_volume(data, type, grid->shape, grid->to_world, grid->space) : hsg_volume{};
}

hsg_field hsg_field_like(const hsg_volume* grid, float* data) {
    return {hsg_volume_like(grid, data, HSG_FLOAT32), hsg_voxel_count(grid)};
}

int64_t hsg_voxel_count(const hsg_volume* volume) {
    try {
        return hsg::checked_extent(volume ? volume->shape : nullptr, "").count();
    } catch (const std::exception&) {
        return 0;
    }
}
