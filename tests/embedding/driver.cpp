// driver FOLDER MODEL [WORD...]: registers the raw volumes in FOLDER through the C++ wrapper, and writes what came of
// it.
#include <algorithm>
#include <optional>

#include "raw_volume.h"

namespace {

template <class T>
void write(const std::string& path, const T* values, size_t count) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wb"), std::fclose);
    if (!file || std::fwrite(values, sizeof(T), count, file.get()) != count)
        throw std::runtime_error(path + ": can't be written");
}

template <class T>
void write(const std::string& path, const std::vector<T>& values) {
    write(path, values.data(), values.size());
}

void write(const std::string& path, const hsg_field& field) {
    write(path, static_cast<const float*>(field.volume.data), 3 * size_t(hsg_voxel_count(&field.volume)));
}

}  // namespace

int main(int argc, char** argv) {
    const std::string folder = std::string(argv[1]) + "/";
    auto asked = [&](const std::string& word) { return std::count(argv + 3, argv + argc, word) > 0; };
    const RawVolume moving(folder + "moving.raw"), fixed(folder + "fixed.raw");
    std::optional<RawVolume> moving_mask, fixed_mask, lesion_mask, init;
    hsg_options options{};
    options.stages = asked("affine_only") ? HSG_AFFINE_ONLY : asked("no_affine") ? HSG_NO_AFFINE : HSG_BOTH_STAGES;
    if (asked("moving_mask")) options.moving_mask = &moving_mask.emplace(folder + "moving_mask.raw").view;
    if (asked("fixed_mask")) options.fixed_mask = &fixed_mask.emplace(folder + "fixed_mask.raw").view;
    if (asked("lesion_mask")) options.lesion_mask = &lesion_mask.emplace(folder + "lesion_mask.raw").view;
    options.allow_reorientation = asked("allow_reorientation");
    if (asked("init")) options.init = static_cast<double*>(init.emplace(folder + "init.raw").view.data);

    // Interleaved, it is a C-ordered (X, Y, Z, 3) array.
    std::vector<float> vectors(3 * size_t(hsg_voxel_count(&fixed.view)));
    hsg_field interleaved{hsg_volume_like(&fixed.view, vectors.data(), HSG_FLOAT32), 1};
    int64_t* strides = interleaved.volume.strides;
    strides[2] = 3, strides[1] = 3 * fixed.view.shape[2], strides[0] = strides[1] * fixed.view.shape[1];

    const hsganet::Model model(*argv[2] ? argv[2] : nullptr);
    const hsganet::Registration result = asked("interleaved")
                                             ? model.register_into(interleaved, moving.view, fixed.view, options)
                                             : model.register_pair(moving.view, fixed.view, options);
    std::printf("%s", result.passed() ? "pass" : "fail");
    for (const hsganet::Finding& cause : result.causes()) std::printf(" %s", cause.name.c_str());
    write(folder + "field.bin", result.field());
    write(folder + "affine.bin", result.affine().data(), 16);
    write(folder + "quality.bin", &result.quality(), 1);
    if (!asked("apply")) return 0;

    const RawVolume labels(folder + "labels.raw"), listed(folder + "points.raw");
    const auto* first = static_cast<const hsganet::Point*>(listed.view.data);
    const std::vector<hsganet::Point> points(first, first + listed.view.shape[1]);
    write(folder + "warped.bin", result.warp_image(moving.view));
    write(folder + "labels.bin", result.warp_labels<int32_t>(labels.view));
    write(folder + "points.bin", result.warp_points(points));
    write(folder + "points_back.bin", result.warp_points(points, HSG_FIXED_TO_MOVING));
    write(folder + "jacobian.bin", result.jacobian());
    write(folder + "inverse.bin", result.inverse(moving.view).field());
    if (moving.view.space == fixed.view.space)
        write(folder + "inverse_residual.bin", result.inverse_residual(result.inverse(moving.view)));
}
