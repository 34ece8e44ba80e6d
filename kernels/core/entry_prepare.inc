// Entry points of api.h. The file that includes this one first defines `Executor`.
#include "entry.h"
#include "prepare.h"

extern "C" hsgk_status hsgk_analyse(const hsgk_context* context, const hsgk_volume* image, const hsgk_volume* mask,
                                    const hsgk_volume* lesion_mask, hsgk_scan** scan, hsgk_scan_info* info,
                                    hsgk_error* error) {
    using namespace hsg;
    if (scan) *scan = nullptr;
    return guarded<Executor>(context, error, [&](Executor& exec) {
        require(scan, "", "the result is a null pointer");
        const Volume volume(image, "image", 4);
        Masks masks;
        if (mask) masks.mask.emplace(mask, "mask");
        if (lesion_mask) masks.lesion_mask.emplace(lesion_mask, "lesion_mask");
        auto result = std::make_unique<Scan>(analyse(exec, volume, masks));
        exec.wait();
        if (info) *info = {result->window.low, result->window.high, result->volume / 1000};
        *scan = reinterpret_cast<hsgk_scan*>(result.release());
    });
}

extern "C" void hsgk_free_scan(hsgk_scan* scan) { delete reinterpret_cast<hsg::Scan*>(scan); }

extern "C" hsgk_status hsgk_prepare(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                    const int64_t shape[3], int32_t fitted, const double* init, int32_t search,
                                    int32_t allow_reorientation, float* moving_input, float* fixed_input,
                                    hsgk_alignment* alignment, hsgk_error* error) {
    using namespace hsg;
    return guarded<Executor>(context, error, [&](Executor& exec) {
        require(moving && fixed, "", "a scan is a null pointer");
        require(moving_input && fixed_input && alignment, "", "a result is a null pointer");
        const Affine start = init ? checked_affine(init, "init") : Affine{};
        require(start.determinant() > 0, "init",
                "the initial affine mirrors the image, which would swap left and right");
        *alignment =
            prepare(exec, *reinterpret_cast<const Scan*>(moving), *reinterpret_cast<const Scan*>(fixed),
                    checked_extent(shape, "", 2), fitted, init ? &start : nullptr, search, moving_input, fixed_input);
        alignment->allow_reorientation = allow_reorientation;
    });
}

extern "C" hsgk_status hsgk_refill_inputs(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                          const hsgk_alignment* alignment, const float* displacement,
                                          const int64_t displacement_shape[3], float* moving_input, float* fixed_input,
                                          hsgk_error* error) {
    using namespace hsg;
    return guarded<Executor>(context, error, [&](Executor& exec) {
        require(moving && fixed && alignment, "", "a scan or the alignment is a null pointer");
        require(displacement && moving_input && fixed_input, "", "the displacement or an input is a null pointer");
        const Extent shape = checked_extent(displacement_shape, "displacement", 2);
        const Displacement predicted{displacement, {shape.z, shape.y, shape.x}};
        const InputGrid grid(*alignment);
        check_displacement(exec, grid, predicted);
        fill_masked_inputs(exec, *reinterpret_cast<const Scan*>(moving), *reinterpret_cast<const Scan*>(fixed), grid,
                           predicted, moving_input, fixed_input);
    });
}
