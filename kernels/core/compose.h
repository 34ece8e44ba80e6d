// The affine and the network's displacement as one transform.
#pragma once

#include "field.h"

namespace hsg {

// The network's output. Its arrays are C-ordered, so their last axis is our x.
struct Displacement {
    const float* data;  // null: there is none
    Extent size;
};

// The three components side by side, so that one vector load takes two neighbours.
struct alignas(16) Packed {
    float v[4];
};

struct Pack {
    FieldView from;
    Map to_millimetres;
    Strided<Packed> out;
    HSG_HD void operator()(int x, int y, int z) const {
        const Vec d = to_millimetres.linear(from.at(x, y, z));
        out(x, y, z) = {{d.x, d.y, d.z, 0}};
    }
};

// The network's part of the transform: what to add to the affine's result, in the moving world's millimetres.
struct Deformation {
    Strided<const Packed> cells;  // null: there is none
    Map to_cell;

    template <int N>
    HSG_HD Packed blend(int i, const Cells<N>& at) const {
        const float *a = cells.data[at.offset[i]].v, *b = a + 4 * cells.stride.y;
        const float *c = a + 4 * cells.stride.z, *d = b + 4 * cells.stride.z;
        Packed result;
#if defined(__CUDACC__)
        auto edge = [&](int n) { return mix(mix(a[n], b[n], at.y[i]), mix(c[n], d[n], at.y[i]), at.z[i]); };
        for (int n = 0; n < 4; ++n) result.v[n] = mix(edge(n), edge(n + 4), at.x[i]);
#else
        // The same sums; compilers don't find the vectors in them.
        using Four = float __attribute__((vector_size(16), may_alias));
        auto lerp = [](Four p, Four q, float t) { return p + t * (q - p); };
        auto edge = [&](int n) {
            auto load = [&](const float* p) { return *reinterpret_cast<const Four*>(p + n); };
            return lerp(lerp(load(a), load(b), at.y[i]), lerp(load(c), load(d), at.y[i]), at.z[i]);
        };
        *reinterpret_cast<Four*>(result.v) = lerp(edge(0), edge(4), at.x[i]);
#endif
        return result;
    }
    HSG_HD Vec operator()(Vec p) const {
        Cells<1> at;
        at.set(0, to_cell(p), cells);
        const Packed d = blend(0, at);
        return {d.v[0], d.v[1], d.v[2]};
    }
};

struct Transform {
    Affine affine;
    Buffer<Packed> cells{};
    Extent size{};
    Affine world_to_cell{};

    // For points that `from` takes to the fixed world.
    Deformation deformation(const Affine& from) const {
        return {dense<const Packed>(cells.get(), size), (world_to_cell * from).single()};
    }
};

// Packs the displacement with its axes in the order of `like`'s, so that composing reads it along its rows.
template <class Exec>
Transform pack(Exec& exec, const Affine& affine, const Affine& grid_to_world, int step, const Displacement& d,
               const Field& like) {
    const double s = step, centre = (s - 1) / 2;
    hsgk_field raw{
        {const_cast<float*>(d.data), HSGK_FLOAT32, {d.size.z, d.size.y, d.size.x}, {d.size.row(0, 1), d.size.x, 1}, {}},
        d.size.count()};
    (grid_to_world * Affine::scaling({s, s, s}, {centre, centre, centre})).to_rows(raw.volume.to_world);
    Field field(&raw, "displacement");
    const Affine along = field.grid.to_world.inverse() * like.in_memory_order().grid.to_world;
    std::array<int, 3> order{0, 1, 2};
    for (int a = 0; a < 2; ++a)
        std::stable_sort(order.begin() + a, order.end(),
                         [&](int p, int q) { return std::fabs(along.m[p][a]) > std::fabs(along.m[q][a]); });
    field.grid = field.grid.transposed(order);
    const Extent size = field.grid.size();
    const Transform transform{affine, exec.template allocate<Packed>(size.count()), size,
                              field.grid.to_world.inverse()};
    exec.for_each(size, Pack{field.view(), (affine * grid_to_world).single(), dense(transform.cells.get(), size)});
    return transform;
}

struct Compose {
    Map affine;  // from an index to the affine's displacement
    Deformation deformation;
    FieldView out;

    template <int N>
    HSG_HD void run(int x, int y, int z) const {
        Cells<N> at;
        for (int i = 0; i < N; ++i) at.set(i, deformation.to_cell(vec(x + i, y, z)), deformation.cells);
        Packed d[N];
        for (int i = 0; i < N; ++i) d[i] = deformation.blend(i, at);
        float sum[3][N];
        for (int i = 0; i < N; ++i) {
            const Vec u = affine(vec(x + i, y, z));
            sum[0][i] = u.x + d[i].v[0], sum[1][i] = u.y + d[i].v[1], sum[2][i] = u.z + d[i].v[2];
        }
        for (int c = 0; c < 3; ++c) {
            float* row = &out.x(x, y, z) + c * out.next;
            if (out.x.stride.x == 1) memcpy(row, sum[c], sizeof sum[c]);
            else
                for (int i = 0; i < N; ++i) row[ptrdiff_t(i) * out.x.stride.x] = sum[c][i];
        }
    }
    HSG_HD void operator()(int x, int y, int z) const { run<1>(x, y, z); }
};

template <class Exec>
void compose(Exec& exec, const Transform& transform, const Field& target) {
    if (!transform.cells) return affine_field(exec, transform.affine, target);
    const Field out = target.in_memory_order();
    const Affine& to_world = out.grid.to_world;
    // Subtracted in double, so that no movement stays exactly none.
    const Map affine = (transform.affine * to_world - to_world).single();
    exec.for_each(out.grid.size(), Compose{affine, transform.deformation(to_world), out.view()});
}

}  // namespace hsg
