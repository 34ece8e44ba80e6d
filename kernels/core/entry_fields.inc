// Entry points of api.h. The file that includes this one first defines `Executor`.
#include "entry.h"
#include "invert.h"
#include "resample.h"

extern "C" hsgk_status hsgk_resample(const hsgk_context* context, const hsgk_volume* image, const hsgk_field* field,
                                     int32_t nearest, double background, const hsgk_volume* out, hsgk_error* error) {
    return hsg::guarded<Executor>(context, error, [&](Executor& exec) {
        hsg::resample(exec, hsg::Volume(image, "image"), hsg::Field(field, "field"), nearest, background, out);
    });
}

extern "C" hsgk_status hsgk_map_points(const hsgk_context* context, const hsgk_field* field, int32_t reverse,
                                       const double* points, int64_t count, double* out, hsgk_error* error) {
    return hsg::guarded<Executor>(context, error, [&](Executor& exec) {
        const hsg::Field checked(field, "field");
        hsg::require(count >= 0 && count <= HSGK_MAX_VOXELS, "",
                     "the number of points is negative or past the limit of 2^29");
        hsg::require(count == 0 || (points && out), "", "the points are a null pointer");
        if (count) hsg::map_points(exec, checked, reverse, points, int(count), out);
    });
}

extern "C" hsgk_status hsgk_invert(const hsgk_context* context, const hsgk_field* field, const hsgk_field* out,
                                   hsgk_error* error) {
    return hsg::guarded<Executor>(
        context, error, [&](Executor& exec) { hsg::invert(exec, hsg::Field(field, "field"), hsg::Field(out, "")); });
}

extern "C" hsgk_status hsgk_inverse_residual(const hsgk_context* context, const hsgk_field* field,
                                             const hsgk_field* inverse, const hsgk_volume* out, hsgk_error* error) {
    return hsg::guarded<Executor>(context, error, [&](Executor& exec) {
        hsg::compute_inverse_residual(exec, hsg::Field(field, "field"), hsg::Field(inverse, "inverse"), out);
    });
}

extern "C" hsgk_status hsgk_jacobian(const hsgk_context* context, const hsgk_field* field, const hsgk_volume* out,
                                     hsgk_error* error) {
    return hsg::guarded<Executor>(context, error,
                                  [&](Executor& exec) { hsg::jacobian(exec, hsg::Field(field, "field"), out); });
}

extern "C" hsgk_status hsgk_affine_field(const hsgk_context* context, const double matrix[16], const hsgk_field* out,
                                         hsgk_error* error) {
    return hsg::guarded<Executor>(context, error, [&](Executor& exec) {
        hsg::require(matrix, "", "the matrix is a null pointer");
        hsg::affine_field(exec, hsg::checked_affine(matrix, ""), hsg::Field(out, ""));
    });
}
