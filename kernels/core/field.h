// Displacement fields in the caller's memory, and their Jacobian.
#pragma once

#include "image.h"
#include "volume.h"

namespace hsg {

struct FieldView {
    Strided<float> x;  // the first component
    ptrdiff_t next;    // from one component to the next

    HSG_HD Vec at(int i, int j, int k) const {
        const float* p = &x(i, j, k);
        return {p[0], p[next], p[2 * next]};
    }
    HSG_HD void set(int i, int j, int k, Vec value) const {
        float* p = &x(i, j, k);
        p[0] = value.x, p[next] = value.y, p[2 * next] = value.z;
    }
};

// A checked hsgk_field.
struct Field {
    Volume grid;
    ptrdiff_t component_stride;

    Field(const hsgk_field* field, const char* subject)
        : grid(field ? &field->volume : nullptr, subject, 2), component_stride(field->component_stride) {
        require(grid.type == HSGK_FLOAT32, subject, "a field must be float32");
    }
    FieldView view() const { return {grid.as<float>(), component_stride}; }
    // The same field with x as its fastest axis.
    Field in_memory_order() const {
        Field field = *this;
        field.grid = grid.transposed(grid.memory_order());
        return field;
    }
};

// Checks an output that goes with a field, and gives it the axis order of field.in_memory_order().
inline Volume output_like(const Field& field, const hsgk_volume* out, int type) {
    const Volume volume(out, "");
    require(volume.shape == field.grid.shape, "", "the output's shape is not the field's");
    require(volume.type == type, "", "the output has the wrong voxel type");
    return volume.transposed(field.grid.memory_order());
}

struct WriteAffine {
    Map to_displacement;
    FieldView out;
    HSG_HD void operator()(int x, int y, int z) const { out.set(x, y, z, to_displacement(vec(x, y, z))); }
};

template <class Exec>
void affine_field(Exec& exec, const Affine& matrix, const Field& target) {
    const Field out = target.in_memory_order();
    exec.for_each(out.grid.size(), WriteAffine{(matrix * out.grid.to_world - out.grid.to_world).single(), out.view()});
}

// The determinant of the transform's derivative in world space, by central differences; one-sided at the border.
struct Determinant {
    FieldView field;
    Map to_world;
    float per_volume;

    explicit Determinant(const Field& f)
        : field(f.view()), to_world(f.grid.to_world.single()), per_volume(float(1 / f.grid.to_world.determinant())) {}

    // The caller gives x's neighbours, so that away from the ends of a row they can be x - 1 and x + 1: vector loads.
    HSG_HD float operator()(int left, int x, int right, int y, int z) const {
        const int y0 = larger(y - 1, 0), y1 = smaller(y + 1, field.x.size.y - 1);
        const int z0 = larger(z - 1, 0), z1 = smaller(z + 1, field.x.size.z - 1);
        const Vec a = to_world.x + per_step(right - left) * (field.at(right, y, z) - field.at(left, y, z));
        const Vec b = to_world.y + per_step(y1 - y0) * (field.at(x, y1, z) - field.at(x, y0, z));
        const Vec c = to_world.z + per_step(z1 - z0) * (field.at(x, y, z1) - field.at(x, y, z0));
        return dot(a, cross(b, c)) * per_volume;
    }
    static HSG_HD float per_step(int steps) { return steps == 2 ? 0.5f : 1.0f; }
};

template <bool Ends>  // the first and last voxel of each row, or those between
struct WriteJacobian {
    Determinant determinant;
    Strided<float> out;
    HSG_HD void operator()(int i, int y, int z) const {
        const int x = Ends ? i * (out.size.x - 1) : i + 1;
        out(x, y, z) = Ends ? determinant(x - i, x, x + 1 - i, y, z) : determinant(x - 1, x, x + 1, y, z);
    }
};

template <class Exec>
void jacobian(Exec& exec, const Field& field, const hsgk_volume* target) {
    const Strided<float> out = output_like(field, target, HSGK_FLOAT32).as<float>();
    const Determinant determinant(field.in_memory_order());
    exec.for_each({2, out.size.y, out.size.z}, WriteJacobian<true>{determinant, out});
    if (out.size.x > 2) exec.for_each({out.size.x - 2, out.size.y, out.size.z}, WriteJacobian<false>{determinant, out});
}

}  // namespace hsg
