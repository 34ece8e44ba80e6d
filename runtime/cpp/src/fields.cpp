// What can be done with a field. The kernels don't mind which space they work in, so it is always the field's.
#include <algorithm>

#include "kernels.h"
#include "kernels/core/volume.h"
#include "volumes.h"

using namespace hsg;
using namespace hsg::library;

namespace {

void require_apart(const void* out, const void* input) {
    require(out != input, "out", "shares its memory with an input");
}

hsgk_volume output_on(const hsg_field* field, const hsgk_field& transform, const hsg_volume* out) {
    const hsgk_volume result = checked(out, "out", field->volume.space, Use::written);
    require_same_grid(result, "out", transform.volume, "the field");
    require_apart(result.data, transform.volume.data);
    return result;
}

hsg_status warp(const hsg_field* field, const hsg_volume* image, const char* name, bool nearest, double background,
                const hsg_volume* out, const hsg_execution* execution) {
    return boundary([&] {
        const hsgk_field transform = checked(field, "field", Use::read);
        const hsgk_volume source = checked(image, name, field->volume.space, Use::read),
                          target = output_on(field, transform, out);
        require_apart(target.data, source.data);
        const Place place({{&field->volume, "field"}, {image, name}, {out, "out"}}, execution);
        place.call(&Kernels::require_finite, &transform);
        place.call(&Kernels::require_overlap, &transform, &source, name);
        place.call(&Kernels::resample, &source, &transform, nearest, background, &target);
    });
}

}  // namespace

hsg_status hsg_warp_image(const hsg_field* field, const hsg_volume* image, double background, const hsg_volume* out,
                          const hsg_execution* execution) {
    return warp(field, image, "image", false, background, out, execution);
}

hsg_status hsg_warp_labels(const hsg_field* field, const hsg_volume* labels, const hsg_volume* out,
                           const hsg_execution* execution) {
    return warp(field, labels, "labels", true, 0, out, execution);
}

hsg_status hsg_warp_points(const hsg_field* field, int32_t direction, const double* points, int64_t count, double* out,
                           const hsg_execution* execution) {
    return boundary([&] {
        const hsgk_field transform = checked(field, "field", Use::read);
        require(direction == HSG_MOVING_TO_FIXED || direction == HSG_FIXED_TO_MOVING, "direction",
                "is not an hsg_direction");
        require(count >= 0 && count <= HSGK_MAX_VOXELS, "count", "is negative or past the limit of 2^29");
        require(count == 0 || (points && out), "", "the points are a null pointer");
        auto all_finite = [&](const double* values) {
            return std::all_of(values, values + 3 * count, [](double v) { return std::isfinite(v); });
        };
        require(all_finite(points), "points", "hold NaN or infinite values");
        Place({{&field->volume, "field"}}, execution)
            .call(&Kernels::map_points, &transform, direction == HSG_MOVING_TO_FIXED, points, count, out);
        // Cheaper than reading the whole field for a few points.
        require(all_finite(out), "field", "holds NaN or infinite values, or can't be undone at a point");
    });
}

hsg_status hsg_invert(const hsg_field* field, const hsg_field* out, const hsg_execution* execution) {
    return boundary([&] {
        const hsgk_field transform = checked(field, "field", Use::read);
        hsgk_field inverse = checked(out, "out", Use::written);
        inverse.volume = checked(&out->volume, "out", field->volume.space, Use::written);
        require_apart(inverse.volume.data, transform.volume.data);
        const Place place({{&field->volume, "field"}, {&out->volume, "out"}}, execution);
        place.call(&Kernels::require_finite, &transform);
        place.call(&Kernels::invert, &transform, &inverse);
        if (out->volume.space != field->volume.space) place.call(&Kernels::swap_space, &inverse);
    });
}

hsg_status hsg_inverse_residual(const hsg_field* field, const hsg_field* inverse, const hsg_volume* out,
                                const hsg_execution* execution) {
    return boundary([&] {
        const hsgk_field forward = checked(field, "field", Use::read),
                         backward = checked(inverse, "inverse", Use::read);
        require(inverse->volume.space == field->volume.space, "inverse", "is not in the space of `field`");
        const hsgk_volume target = output_on(inverse, backward, out);
        require_apart(target.data, forward.volume.data);
        const Place place({{&field->volume, "field"}, {&inverse->volume, "inverse"}, {out, "out"}}, execution);
        place.call(&Kernels::require_finite, &forward);
        place.call(&Kernels::require_finite, &backward);
        place.call(&Kernels::inverse_residual, &forward, &backward, &target);
    });
}

hsg_status hsg_jacobian(const hsg_field* field, const hsg_volume* out, const hsg_execution* execution) {
    return boundary([&] {
        const hsgk_field transform = checked(field, "field", Use::read);
        const hsgk_volume target = output_on(field, transform, out);
        const Place place({{&field->volume, "field"}, {out, "out"}}, execution);
        place.call(&Kernels::require_finite, &transform);
        place.call(&Kernels::jacobian, &transform, &target);
    });
}
