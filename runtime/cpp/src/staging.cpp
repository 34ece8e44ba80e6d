#include "staging.h"

#include "kernels/core/volume.h"
#include "kernels/cuda/session.h"

namespace hsg::library {
namespace {

// In elements: how many lie before voxel (0, 0, 0), and how many there are from the first to the last.
struct Span {
    int64_t before = 0, size = 1;

    Span(const hsgk_volume& volume, int64_t component_stride) {
        for (int axis = 0; axis < 4; ++axis) {
            const int64_t reach = axis < 3 ? volume.strides[axis] * (volume.shape[axis] - 1) : 2 * component_stride;
            before += larger<int64_t>(-reach, 0), size += std::abs(reach);
        }
    }
};

}  // namespace

bool Staging::suits(const hsgk_field& field) {
    return Span(field.volume, field.component_stride).size == 3 * checked_extent(field.volume.shape, "field").count();
}

Staging::Twin Staging::make_twin(hsgk_volume& volume, int64_t component_stride) const {
    const Span span(volume, component_stride);
    const int64_t before = span.before * size_of(volume.type), bytes = span.size * size_of(volume.type);
    const Twin twin{static_cast<char*>(volume.data) - before,
                    cuda::Session({0, device_, nullptr}).allocate<char>(bytes), size_t(bytes)};
    volume.data = twin.device.get() + before;
    return twin;
}

void Staging::stage_input(hsgk_volume& volume) {
    const Twin& twin = inputs_.emplace_back(make_twin(volume, 0));
    cuda::Session({0, device_, nullptr}).upload(twin.device.get(), twin.host, twin.bytes);
}

void Staging::stage_output(hsgk_field& field) { output_ = make_twin(field.volume, field.component_stride); }

void Staging::fetch_output() const {
    cuda::Session({0, device_, nullptr}).download(output_.host, output_.device.get(), output_.bytes);
}

}  // namespace hsg::library
