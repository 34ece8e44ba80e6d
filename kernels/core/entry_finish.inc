// Entry points of api.h. The file that includes this one first defines `Executor`.
#include "entry.h"
#include "finish.h"

extern "C" const char* hsgk_finding_name(int32_t finding) {
    return finding >= 0 && finding < HSGK_FINDINGS ? hsg::kFindings[finding].name : nullptr;
}

extern "C" const char* hsgk_finding_advice(int32_t finding) {
    return finding >= 0 && finding < HSGK_FINDINGS ? hsg::kFindings[finding].advice : nullptr;
}

extern "C" hsgk_status hsgk_finish(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                   const hsgk_alignment* alignment, const float* displacement,
                                   const int64_t displacement_shape[3], const hsgk_field* field, hsgk_verdict* verdict,
                                   hsgk_error* error) {
    using namespace hsg;
    return guarded<Executor>(context, error, [&](Executor& exec) {
        require(moving && fixed && alignment, "", "a scan or the alignment is a null pointer");
        require(verdict, "", "the result is a null pointer");
        const Extent shape = displacement ? checked_extent(displacement_shape, "displacement", 2) : Extent{};
        *verdict = finish(exec, *reinterpret_cast<const Scan*>(moving), *reinterpret_cast<const Scan*>(fixed),
                          *alignment, {displacement, {shape.z, shape.y, shape.x}}, Field(field, "field"));
    });
}
