// Trilinear sampling of N points at once: 1 on a GPU, a stretch of a row on a CPU.
//
// Locating, loading and blending are separate loops. The first and last become vector code, and the loads between them
// take two neighbours at a time, which is faster than a CPU's gather instructions.
#pragma once

#include "base.h"

namespace hsg {

// The cell of a grid that holds a coordinate, and the position in it. Coordinates outside, and NaN, go to the border.
struct Cell {
    int index;
    float fraction;
};
HSG_HD Cell locate(float coordinate, int size) {
    const float inside = clamp(coordinate, 0.0f, float(size - 1));
    const int index = smaller(int(inside), size - 2);
    return {index, inside - float(index)};
}

// Halves round up, as in ITK.
HSG_HD int nearest(float coordinate, int size) { return int(clamp(coordinate + 0.5f, 0.0f, float(size - 1))); }

// ITK's rule: a grid reaches half a voxel past its outermost centres.
HSG_HD bool inside(Vec p, Extent size) {
    return (p.x >= -0.5f) & (p.x < float(size.x) - 0.5f) & (p.y >= -0.5f) & (p.y < float(size.y) - 0.5f) &
           (p.z >= -0.5f) & (p.z < float(size.z) - 0.5f);
}

// A typed window on strided memory. Every offset fits an int. Along a side of 1 the stride is 0.
template <class T>
struct Strided {
    T* data;
    Extent size, stride;
    HSG_HD int offset(int x, int y, int z) const { return x * stride.x + (y * stride.y + z * stride.z); }
    HSG_HD int nearest_offset(Vec p) const {
        return offset(nearest(p.x, size.x), nearest(p.y, size.y), nearest(p.z, size.z));
    }
    HSG_HD T& operator()(int x, int y, int z) const { return data[ptrdiff_t(x) * stride.x + offset(0, y, z)]; }
};

template <class T>
HSG_HD Strided<T> dense(T* data, Extent size) {
    return {data, size, {1, size.x, size.x * size.y}};
}

template <int N>
struct Cells {
    int offset[N];
    float x[N], y[N], z[N];

    template <class T>
    HSG_HD void set(int i, Vec p, const Strided<T>& grid) {
        const Cell a = locate(p.x, grid.size.x), b = locate(p.y, grid.size.y), c = locate(p.z, grid.size.z);
        offset[i] = grid.offset(a.index, b.index, c.index), x[i] = a.fraction, y[i] = b.fraction, z[i] = c.fraction;
    }
};

struct Sample {
    float value;
    Vec gradient;  // per voxel
};

struct AsFloat {
    template <class T>
    HSG_HD float operator()(T value) const {
        return float(value);
    }
};

// The eight voxels around each point: four edges along x, each a pair.
template <int N, class T>
struct Corners {
    T edges[4][2 * N];

    HSG_HD Corners(const Cells<N>& cells, const Strided<const T>& grid) {
        const ptrdiff_t to_edge[4] = {0, grid.stride.y, grid.stride.z, ptrdiff_t(grid.stride.y) + grid.stride.z};
        for (int i = 0; i < N; ++i) {
            HSG_UNROLL
            for (int e = 0; e < 4; ++e) {
                const T* from = grid.data + cells.offset[i] + to_edge[e];
                if (!kOnDevice && grid.stride.x == 1) memcpy(edges[e] + 2 * i, from, 2 * sizeof(T));
                else edges[e][2 * i] = from[0], edges[e][2 * i + 1] = from[grid.stride.x];
            }
        }
    }

    template <class Read = AsFloat>
    HSG_HD Sample blend(int i, const Cells<N>& at, Read read = {}) const {
        float slope[4], value[4];
        HSG_UNROLL
        for (int e = 0; e < 4; ++e) {
            const float first = read(edges[e][2 * i]);
            slope[e] = read(edges[e][2 * i + 1]) - first, value[e] = first + at.x[i] * slope[e];
        }
        const float near = mix(value[0], value[1], at.y[i]), far = mix(value[2], value[3], at.y[i]);
        return {mix(near, far, at.z[i]),
                {mix(mix(slope[0], slope[1], at.y[i]), mix(slope[2], slope[3], at.y[i]), at.z[i]),
                 mix(value[1] - value[0], value[3] - value[2], at.z[i]), far - near}};
    }
};

}  // namespace hsg
