// C++17 over hsganet.h, whose conventions and threading rule hold here too. Errors are thrown; a failed verdict is not.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "hsganet.h"

namespace hsganet {

using Shape = std::array<int64_t, 3>;
using Matrix = std::array<double, 16>;
using Point = std::array<double, 3>;

class Error : public std::runtime_error {
public:
    Error(hsg_status status, const char* message) : std::runtime_error(message), status_(status) {}
    hsg_status status() const noexcept { return status_; }

private:
    hsg_status status_;
};

inline void check(hsg_status status) {
    if (status != HSG_OK) throw Error(status, hsg_last_error());
}

template <class T>
constexpr hsg_type type_of() {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "a voxel is an integer, a float or a double");
    if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? HSG_FLOAT32 : HSG_FLOAT64;
    else if constexpr (sizeof(T) == 1) return std::is_signed_v<T> ? HSG_INT8 : HSG_UINT8;
    else if constexpr (sizeof(T) == 2) return std::is_signed_v<T> ? HSG_INT16 : HSG_UINT16;
    else if constexpr (sizeof(T) == 4) return std::is_signed_v<T> ? HSG_INT32 : HSG_UINT32;
    else return std::is_signed_v<T> ? HSG_INT64 : HSG_UINT64;
}

// A view of dense voxels whose first index varies fastest.
template <class T>
hsg_volume volume(const T* data, const Shape& shape, const Matrix& to_world, hsg_space space,
                  hsg_memory memory = HSG_HOST) {
    hsg_volume view = hsg_dense_volume(data, type_of<T>(), shape.data(), to_world.data(), space);
    view.memory = memory;
    return view;
}

// A view of voxels with any strides, in elements.
template <class T>
hsg_volume volume(const T* data, const Shape& shape, const Shape& strides, const Matrix& to_world, hsg_space space,
                  hsg_memory memory = HSG_HOST) {
    hsg_volume view = volume(data, shape, to_world, space, memory);
    for (size_t axis = 0; axis < 3; ++axis) view.strides[axis] = strides[axis];
    return view;
}

// A field and what can be carried through it. Copies share the field. The vectors that it returns are dense on the
// field's grid, with the first index fastest.
class Transform {
public:
    // Views the caller's field, which must outlive it.
    explicit Transform(const hsg_field& field, const hsg_execution& execution = {})
        : field_(field), execution_(execution) {}

    const hsg_field& field() const noexcept { return field_; }

    void warp_image(const hsg_volume& image, const hsg_volume& out, double background = 0) const {
        check(hsg_warp_image(&field_, &image, background, &out, &execution_));
    }
    std::vector<float> warp_image(const hsg_volume& image, double background = 0) const {
        return filled<float>([&](const hsg_volume& out) { warp_image(image, out, background); });
    }

    void warp_labels(const hsg_volume& labels, const hsg_volume& out) const {
        check(hsg_warp_labels(&field_, &labels, &out, &execution_));
    }
    template <class T>
    std::vector<T> warp_labels(const hsg_volume& labels) const {
        return filled<T>([&](const hsg_volume& out) { warp_labels(labels, out); });
    }

    std::vector<Point> warp_points(std::vector<Point> points, hsg_direction direction = HSG_MOVING_TO_FIXED) const {
        static_assert(sizeof(Point) == 3 * sizeof(double));
        double* values = reinterpret_cast<double*>(points.data());
        check(hsg_warp_points(&field_, direction, values, static_cast<int64_t>(points.size()), values, &execution_));
        return points;
    }

    void jacobian(const hsg_volume& out) const { check(hsg_jacobian(&field_, &out, &execution_)); }
    std::vector<float> jacobian() const {
        return filled<float>([&](const hsg_volume& out) { jacobian(out); });
    }

    void invert(const hsg_field& out) const { check(hsg_invert(&field_, &out, &execution_)); }
    // On the grid of `moving`, and in its space.
    Transform inverse(const hsg_volume& moving) const {
        Transform result = owning(moving, execution_);
        invert(result.field_);
        return result;
    }
    // In millimetres, on the grid of `backward`: see hsg_inverse_residual.
    std::vector<float> inverse_residual(const Transform& backward) const {
        return backward.filled<float>(
            [&](const hsg_volume& out) { check(hsg_inverse_residual(&field_, &backward.field_, &out, &execution_)); });
    }

private:
    friend class Model;

    static Transform owning(const hsg_volume& grid, const hsg_execution& execution) {
        std::shared_ptr<float[]> storage(new float[3 * static_cast<size_t>(hsg_voxel_count(&grid))]);
        Transform result(hsg_field_like(&grid, storage.get()), execution);
        result.storage_ = std::move(storage);
        return result;
    }

    template <class T, class F>
    std::vector<T> filled(F fill) const {
        std::vector<T> voxels(static_cast<size_t>(hsg_voxel_count(&field_.volume)));
        fill(hsg_volume_like(&field_.volume, voxels.data(), type_of<T>()));
        return voxels;
    }

    hsg_field field_;
    hsg_execution execution_;
    std::shared_ptr<float[]> storage_;
};

struct Finding {
    std::string name, advice;
};

// A transform with its verdict. Look at passed() before using it.
class [[nodiscard]] Registration : public Transform {
public:
    bool passed() const noexcept { return result_.passed != 0; }
    std::vector<Finding> causes() const { return findings(result_.causes); }
    std::vector<Finding> notes() const { return findings(result_.notes); }
    const hsg_quality& quality() const noexcept { return result_.quality; }

    // The affine stage alone. The field already includes it.
    Matrix affine() const noexcept {
        Matrix matrix;
        for (size_t i = 0; i < matrix.size(); ++i) matrix[i] = result_.affine[i];
        return matrix;
    }

private:
    friend class Model;
    Registration(Transform transform, const hsg_result& result) : Transform(std::move(transform)), result_(result) {}

    static std::vector<Finding> findings(uint32_t bits) {
        std::vector<Finding> found;
        for (int32_t n = 0; n < 32; ++n)
            if (bits >> n & 1) found.push_back({hsg_finding_name(n), hsg_finding_advice(n)});
        return found;
    }

    hsg_result result_;
};

class Model {
public:
    // An .onnx file or a .plan; null is the bundled model.
    explicit Model(const char* path = nullptr, int32_t threads = 0, int32_t device = 0) : threads_(threads) {
        hsg_model* opened = nullptr;
        check(hsg_open(path, threads, device, &opened));
        handle_.reset(opened);
    }
    explicit Model(const std::string& path, int32_t threads = 0, int32_t device = 0)
        : Model(path.c_str(), threads, device) {}

    hsg_model* get() const noexcept { return handle_.get(); }
    void self_test() const { check(hsg_self_test(get())); }
    hsg_model_info info() const {
        hsg_model_info described;
        check(hsg_describe(get(), &described));
        return described;
    }

    // The result owns its field, which is in host memory and in the space of `fixed`.
    Registration register_pair(const hsg_volume& moving, const hsg_volume& fixed,
                               const hsg_options& options = {}) const {
        return run(moving, fixed, Transform::owning(fixed, {threads_, options.stream}), options);
    }
    // The result views the caller's `field`.
    Registration register_into(const hsg_field& field, const hsg_volume& moving, const hsg_volume& fixed,
                               const hsg_options& options = {}) const {
        return run(moving, fixed, Transform(field, {threads_, options.stream}), options);
    }

private:
    Registration run(const hsg_volume& moving, const hsg_volume& fixed, Transform transform,
                     const hsg_options& options) const {
        hsg_result result;
        const hsg_status status = hsg_register(get(), &moving, &fixed, &options, &transform.field(), &result);
        if (status != HSG_FAILED_VERDICT) check(status);
        return {std::move(transform), result};
    }

    struct Close {
        void operator()(hsg_model* model) const noexcept { hsg_close(model); }
    };
    std::unique_ptr<hsg_model, Close> handle_;
    int32_t threads_;
};

}  // namespace hsganet
