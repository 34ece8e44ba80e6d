// One registration: analyse, prepare, predict, finish.
#include <cstring>
#include <optional>

#include "kernels.h"
#include "kernels/core/volume.h"
#include "model.h"
#include "staging.h"
#include "volumes.h"

using namespace hsg;
using namespace hsg::library;

namespace {

using ScanHandle = std::unique_ptr<hsgk_scan, void (*)(hsgk_scan*)>;

// One side of the pair, in RAS, which is how the model's grid is laid over the anatomy.
struct Subject {
    const char *name, *mask_name;
    hsgk_volume image;
    std::optional<hsgk_volume> mask, lesion_mask;

    Subject(const hsg_volume* volume, const char* volume_name, const hsg_volume* weights, const char* weights_name,
            const hsg_volume* lesion = nullptr)
        : name(volume_name), mask_name(weights_name), image(checked(volume, name, HSG_RAS, Use::read)) {
        if (weights) mask = checked(weights, mask_name, HSG_RAS, Use::read);
        if (lesion) lesion_mask = checked(lesion, "lesion_mask", HSG_RAS, Use::read);
    }

    ScanHandle analyse(const Place& place) const {
        hsgk_scan* scan = nullptr;
        try {
            place.call(&Kernels::analyse, &image, mask ? &*mask : nullptr, lesion_mask ? &*lesion_mask : nullptr, &scan,
                       nullptr);
        } catch (const Refused& refused) {
            if (refused.subject == "lesion_mask") throw;
            throw Refused(refused.subject == "mask" ? mask_name : name, refused.cause);
        }
        return {scan, place.kernels().free_scan};
    }
};

// The checked arguments.
struct Job {
    Subject moving, fixed;
    hsgk_field field;
    int32_t space;
    hsg_options options;
};

void require_reachable(const Place& place, const Network& network) {
    if (!place.on_device() || place.device() == network.device) return;
    throw Refused("moving", network.device < 0 ? "is in a GPU's memory, which needs a .plan and not an .onnx model"
                                               : "is on another GPU than the model");
}

std::string explain(uint32_t causes) {
    std::string text = "the registration failed its quality checks.";
    for (int32_t n = 0; n < HSGK_FINDINGS; ++n)
        if (causes >> n & 1) text += std::string(" [") + hsgk_finding_name(n) + "] " + hsgk_finding_advice(n);
    return text;
}

hsg_result to_result(const hsgk_verdict& verdict, const hsgk_alignment& alignment, int32_t space) {
    const hsgk_quality& q = verdict.quality;
    const hsg_quality quality{q.similarity_before, q.similarity_affine, q.similarity_after,
                              q.similarity_deep,   q.overlap,           q.coverage,
                              q.volume_ratio,      q.anisotropy,        q.folded_fraction};
    hsg_result result{verdict.causes == 0, verdict.causes, verdict.notes, quality, {}};
    std::memcpy(result.affine, swap_space(alignment.affine, space).data(), sizeof result.affine);
    return result;
}

hsg_result run(const Job& job, Network& network, const Place& place) {
    const hsg_options& options = job.options;
    std::array<double, 16> init{};
    if (options.init) init = swap_space(options.init, job.space);
    const ScanHandle moving = job.moving.analyse(place), fixed = job.fixed.analyse(place);
    const auto [moving_input, fixed_input] = network.inputs(place.on_device());
    hsgk_alignment alignment;
    place.call(&Kernels::prepare, moving.get(), fixed.get(), network.description.shape.data(),
               network.description.fitted, options.init ? init.data() : nullptr, options.stages != HSG_NO_AFFINE,
               options.allow_reorientation, moving_input, fixed_input, &alignment);
    const float* displacement = nullptr;
    for (int pass = 0; pass < alignment.pass_count && options.stages != HSG_AFFINE_ONLY; ++pass) {
        if (displacement)
            place.call(&Kernels::refill_inputs, moving.get(), fixed.get(), &alignment, displacement,
                       network.output_shape.data(), moving_input, fixed_input);
        displacement = network.run(place.on_device(), options.stream);
    }
    hsgk_verdict verdict;
    place.call(&Kernels::finish, moving.get(), fixed.get(), &alignment, displacement, network.output_shape.data(),
               &job.field, &verdict);
    if (job.space != HSG_RAS) place.call(&Kernels::swap_space, &job.field);
    return to_result(verdict, alignment, job.space);
}

// Host buffers are copied to the model's GPU, if it has one.
hsg_result run_where_fastest(Job job, Network& network, const Place& place) {
#if HSG_WITH_TENSORRT
    if (network.device >= 0 && !place.on_device() && Staging::suits(job.field)) {
        Staging staging(network.device);
        for (Subject* subject : {&job.moving, &job.fixed}) {
            staging.stage_input(subject->image);
            if (subject->mask) staging.stage_input(*subject->mask);
            if (subject->lesion_mask) staging.stage_input(*subject->lesion_mask);
        }
        staging.stage_output(job.field);
        const hsg_result result = run(job, network, Place(kCudaKernels, network.device));
        staging.fetch_output();
        return result;
    }
#endif
    return run(job, network, place);
}

}  // namespace

const char* hsg_finding_name(int32_t finding) { return hsgk_finding_name(finding); }
const char* hsg_finding_advice(int32_t finding) { return hsgk_finding_advice(finding); }

hsg_status hsg_register(hsg_model* model, const hsg_volume* moving, const hsg_volume* fixed, const hsg_options* given,
                        const hsg_field* field, hsg_result* result) {
    return boundary([&] {
        require(result, "result", "is a null pointer");
        *result = {};
        require(model, "model", "is a null pointer");
        const hsg_options options = given ? *given : hsg_options{};
        require(options.stages >= HSG_BOTH_STAGES && options.stages <= HSG_NO_AFFINE, "options",
                "the stages are not an hsg_stages");
        const Job job{{moving, "moving", options.moving_mask, "moving_mask", options.lesion_mask},
                      {fixed, "fixed", options.fixed_mask, "fixed_mask"},
                      checked(field, "field", Use::written),
                      field->volume.space,
                      options};
        require_same_grid(job.field.volume, "field", checked(fixed, "fixed", job.space, Use::read), "the fixed image");

        const hsg_execution execution{model->threads, options.stream};
        const Place place({{moving, "moving"},
                           {fixed, "fixed"},
                           {options.moving_mask, "moving_mask"},
                           {options.fixed_mask, "fixed_mask"},
                           {options.lesion_mask, "lesion_mask"},
                           {&field->volume, "field"}},
                          &execution);
        require_reachable(place, *model->network);

        const std::lock_guard turn(model->turn);
        *result = run_where_fastest(job, *model->network, place);
        if (!result->passed) throw Failure(HSG_FAILED_VERDICT, explain(result->causes));
    });
}
