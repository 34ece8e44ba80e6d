// Makes a pair with a known deformation, registers it with the bundled model, and exits 0 only if it is recovered.
#include <cmath>
#include <cstdio>
#include <vector>

#include <hsganet/hsganet.hpp>

namespace {

using hsganet::Matrix;
using hsganet::Point;

Point map_point(const Matrix& m, const Point& p) {
    Point q;
    for (int row = 0; row < 3; ++row)
        q[row] = m[4 * row] * p[0] + m[4 * row + 1] * p[1] + m[4 * row + 2] * p[2] + m[4 * row + 3];
    return q;
}

double mean_distance(const std::vector<Point>& a, const std::vector<Point>& b) {
    double sum = 0;
    for (size_t n = 0; n < a.size(); ++n) sum += std::hypot(a[n][0] - b[n][0], a[n][1] - b[n][1], a[n][2] - b[n][2]);
    return sum / double(a.size());
}

// A flat region looks the same however it is deformed, so the tissue gets a grain that moves with it.
float grain(const Point& index) {
    return float(1 + 0.3 * std::sin(index[0] / 3) * std::sin(index[1] / 3) * std::sin(index[2] / 3));
}

int run() {
    const hsganet::Shape shape{160, 192, 224}, strides{shape[1] * shape[2], shape[2], 1};
    const size_t count = size_t(shape[0] * shape[1] * shape[2]);
    std::vector<float> moving_voxels(count), fixed_voxels(count), truth(3 * count);
    hsganet::check(hsg_draw_phantom(shape.data(), 0, moving_voxels.data(), fixed_voxels.data(), truth.data()));
    auto index_of = [&](size_t n) {
        return Point{double(n / strides[0]), double(n / strides[1] % shape[1]), double(n % shape[2])};
    };
    auto source_of = [&](size_t n) {  // where a fixed voxel truly lies in the moving array
        const Point index = index_of(n);
        return Point{index[0] + truth[n], index[1] + truth[count + n], index[2] + truth[2 * count + n]};
    };
    for (size_t n = 0; n < count; ++n) {
        if (moving_voxels[n] > 0) moving_voxels[n] *= grain(index_of(n));
        if (fixed_voxels[n] > 0) fixed_voxels[n] *= grain(source_of(n));
    }

    // The arrays' axes run left, inferior and anterior. The moving head is also turned by 10 degrees and shifted.
    const double cos10 = 0.984807753, sin10 = 0.173648178;
    const Matrix fixed_to_world{-1, 0, 0, 80, 0, 0, 1, -112, 0, -1, 0, 96, 0, 0, 0, 1};
    const Matrix moving_to_world{-cos10, 0, -sin10, 110, -sin10, 0, cos10, -105, 0, -1, 0, 90, 0, 0, 0, 1};
    const hsg_volume moving = hsganet::volume(moving_voxels.data(), shape, strides, moving_to_world, HSG_RAS);
    const hsg_volume fixed = hsganet::volume(fixed_voxels.data(), shape, strides, fixed_to_world, HSG_RAS);

    const hsganet::Model model;
    const hsganet::Registration result = model.register_pair(moving, fixed);
    for (const hsganet::Finding& cause : result.causes())
        std::printf("%s: %s\n", cause.name.c_str(), cause.advice.c_str());

    // Points all over the fixed brain.
    std::vector<Point> points, expected, by_affine;
    for (size_t n = 0; n < count; n += 101) {
        if (fixed_voxels[n] == 0) continue;
        points.push_back(map_point(fixed_to_world, index_of(n)));
        expected.push_back(map_point(moving_to_world, source_of(n)));
        by_affine.push_back(map_point(result.affine(), points.back()));
    }
    const double after_affine = mean_distance(by_affine, expected);
    const double after = mean_distance(result.warp_points(points, HSG_FIXED_TO_MOVING), expected);
    std::printf("mean error: %.2f mm before, %.2f mm after the affine, %.2f mm at the end\n",
                mean_distance(points, expected), after_affine, after);

    const bool recovered = result.passed() && after < 1.5 && after < after_affine / 2;
    std::puts(recovered ? "recovered" : "NOT recovered");
    return recovered ? 0 : 1;
}

}  // namespace

int main() {
    try {
        return run();
    } catch (const hsganet::Error& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 2;
    }
}
