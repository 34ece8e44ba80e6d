// The caller's arrays: checking them, and reading them in place whatever their type and strides.
#pragma once

#include <stdexcept>
#include <string>

#include "../api.h"
#include "affine.h"
#include "sampling.h"

namespace hsg {

struct BadInput : std::runtime_error {
    const char* subject;
    BadInput(const char* at_fault, const std::string& message) : std::runtime_error(message), subject(at_fault) {}
};

inline void require(bool holds, const char* subject, const char* message) {
    if (!holds) throw BadInput(subject, message);
}

inline Extent checked_extent(const int64_t* shape, const char* subject, int smallest_side = 1) {
    require(shape, subject, "the shape is a null pointer");
    const std::string size =
        "the size " + std::to_string(shape[0]) + " x " + std::to_string(shape[1]) + " x " + std::to_string(shape[2]);
    if (*std::min_element(shape, shape + 3) < smallest_side)
        throw BadInput(subject,
                       size + " is not a 3-D volume: each side must be at least " + std::to_string(smallest_side));
    if (*std::max_element(shape, shape + 3) > HSGK_MAX_SIDE || shape[0] * shape[1] * shape[2] > HSGK_MAX_VOXELS)
        throw BadInput(subject, size + " is past the limit of " + std::to_string(HSGK_MAX_SIDE) +
                                    " voxels a side and " + std::to_string(HSGK_MAX_VOXELS) + " in all");
    return {int(shape[0]), int(shape[1]), int(shape[2])};
}

inline Affine checked_affine(const double* rows, const char* subject) {
    require(std::all_of(rows, rows + 16, [](double v) { return std::fabs(v) < 1e9; }), subject,
            "the affine matrix holds NaN, infinite or absurdly large values");
    const Affine a = Affine::from_rows(rows);
    const Point s = stretches(a);
    require(s[0] > 1e-4 * s[2] && s[0] > 1e-9, subject, "the affine matrix is singular");
    require(std::fabs(rows[12]) + std::fabs(rows[13]) + std::fabs(rows[14]) + std::fabs(rows[15] - 1) < 1e-6, subject,
            "the affine matrix's last row is not 0 0 0 1");
    return a;
}

// Calls visit(T{}) with the C++ type of an hsgk_type.
template <class F>
void with_type(int type, F visit) {
    switch (type) {
        case HSGK_UINT8: return visit(uint8_t{});
        case HSGK_INT8: return visit(int8_t{});
        case HSGK_UINT16: return visit(uint16_t{});
        case HSGK_INT16: return visit(int16_t{});
        case HSGK_UINT32: return visit(uint32_t{});
        case HSGK_INT32: return visit(int32_t{});
        case HSGK_UINT64: return visit(uint64_t{});
        case HSGK_INT64: return visit(int64_t{});
        case HSGK_FLOAT32: return visit(float{});
        default: return visit(double{});
    }
}

inline int size_of(int type) {
    int size = 0;
    with_type(type, [&](auto value) { size = sizeof value; });
    return size;
}

// A checked hsgk_volume.
struct Volume {
    char* data;
    int type;
    std::array<int, 3> shape, strides;
    Affine to_world;

    Volume(const hsgk_volume* v, const char* subject, int smallest_side = 1) {
        require(v, subject, "the volume is a null pointer");
        const Extent size = checked_extent(v->shape, subject, smallest_side);
        require(v->data, subject, "the voxels are a null pointer");
        require(v->type >= HSGK_UINT8 && v->type <= HSGK_FLOAT64, subject, "the voxel type is unknown");
        require(reinterpret_cast<uintptr_t>(v->data) % size_of(v->type) == 0, subject, "the voxels are misaligned");
        data = static_cast<char*>(v->data), type = v->type, to_world = checked_affine(v->to_world, subject);
        double span = 0;
        for (int a = 0; a < 3; ++a) span += std::fabs(double(v->strides[a])) * (size[a] - 1);
        require(span < INT32_MAX, subject, "the strides span more than 2^31 elements");
        for (int a = 0; a < 3; ++a) shape[a] = size[a], strides[a] = size[a] > 1 ? int(v->strides[a]) : 0;
    }

    Extent size() const { return {shape[0], shape[1], shape[2]}; }

    template <class T>
    Strided<T> as() const {
        return {reinterpret_cast<T*>(data), size(), {strides[0], strides[1], strides[2]}};
    }

    // Keeps `count` voxels of an axis: start, start + step, and so on.
    void slice(int axis, int start, int count, int step = 1) {
        data += ptrdiff_t(start) * strides[axis] * size_of(type);
        for (auto& row : to_world.m) row[3] += start * row[axis], row[axis] *= step;
        shape[axis] = count, strides[axis] = count > 1 ? strides[axis] * step : 0;
    }

    // The axes from the fastest in memory to the slowest.
    std::array<int, 3> memory_order() const {
        std::array<int, 3> order{0, 1, 2};
        auto key = [&](int a) { return shape[a] > 1 ? std::abs(strides[a]) : INT32_MAX; };
        std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) < key(b); });
        return order;
    }

    Volume transposed(const std::array<int, 3>& order) const {
        Volume v = *this;
        for (int a = 0; a < 3; ++a) {
            v.shape[a] = shape[order[a]], v.strides[a] = strides[order[a]];
            for (int i = 0; i < 3; ++i) v.to_world.m[i][a] = to_world.m[i][order[a]];
        }
        return v;
    }

    void flip(int axis) { slice(axis, shape[axis] - 1, shape[axis], -1); }

    // The same voxels with the axes running as near to R, A and S as they can. Every storage order and memory layout
    // of an image then goes through the same arithmetic.
    Volume canonical() const {
        std::array<int, 3> order{0, 1, 2}, best = order;
        double best_fit = -1;
        do {
            double fit = 0;  // unequal weights settle the tie at 45 degrees
            for (int i = 0; i < 3; ++i)
                for (int j = 0; j < 3; ++j)
                    fit += (i == j ? 1 : 0.001 * (i + 2 * j)) * std::fabs(to_world.m[j][order[i]]) /
                           to_world.spacing(order[i]);
            if (fit > best_fit) best_fit = fit, best = order;
        } while (std::next_permutation(order.begin(), order.end()));
        Volume v = transposed(best);
        for (int a = 0; a < 3; ++a)
            if (v.to_world.m[a][a] < 0) v.flip(a);
        return v;
    }
};

}  // namespace hsg
