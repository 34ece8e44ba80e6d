// finish: compose, measure, judge.
#pragma once

#include "artefacts.h"
#include "masking.h"
#include "verdict.h"

namespace hsg {

template <class Exec>
hsgk_verdict finish(Exec& exec, const Scan& moving, const Scan& fixed, const hsgk_alignment& alignment,
                    const Displacement& displacement, Field field) {
    const Extent size = field.grid.size(), cells = displacement.size;
    require(size.x == fixed.size.x && size.y == fixed.size.y && size.z == fixed.size.z, "field",
            "the field's shape is not the fixed image's");
    field.grid.to_world = fixed.to_world;
    const Transform none{}, affine{checked_affine(alignment.affine, "")};
    Transform whole = affine;
    if (displacement.data) {
        const InputGrid grid(alignment);
        check_displacement(exec, grid, displacement);
        Buffer<float> inpainted;
        if (moving.mask || fixed.mask) inpainted = inpaint_displacement(exec, moving, fixed, grid, displacement);
        whole = pack(exec, affine.affine, checked_affine(alignment.grid_to_world, ""), grid.size.x / cells.x,
                     {inpainted ? inpainted.get() : displacement.data, cells}, field);
    }
    compose(exec, whole, field);

    Evidence e{};
    e.deformed = displacement.data;
    e.of_fixed = overlap(exec, fixed, moving, whole.affine),
    e.of_moving = overlap(exec, moving, fixed, whole.affine.inverse());
    hsgk_quality& q = e.quality;
    q.similarity_before = similarity(exec, moving, fixed, 0, none);
    q.similarity_affine = similarity(exec, moving, fixed, 0, affine);
    q.similarity_after = e.deformed ? similarity(exec, moving, fixed, 0, whole) : q.similarity_affine;
    q.overlap = 2 * e.of_fixed.shared * e.of_moving.shared / larger(e.of_fixed.shared + e.of_moving.shared, 1e-9);
    q.coverage = smaller(e.of_fixed.seen, e.of_moving.seen);
    const Point stretch = stretches(whole.affine);
    q.volume_ratio = whole.affine.determinant(), q.anisotropy = stretch[2] / stretch[0];
    q.folded_fraction = e.deformed ? folded_fraction(exec, fixed, field) : 0;

    const double textures[2] = {contrast(exec, moving, 1), contrast(exec, fixed, 1)};
    const bool deep = larger(textures[0], textures[1]) > 0.03;  // plain phantoms have only their outlines to go by
    e.deep_affine = similarity(exec, moving, fixed, 1, affine, deep);
    q.similarity_deep = e.deformed ? similarity(exec, moving, fixed, 1, whole, deep) : e.deep_affine;
    e.fine_affine = similarity(exec, moving, fixed, 0, affine, deep);
    e.tissue_affine = deep ? similarity(exec, moving, fixed, 0, affine, true, true) : e.fine_affine;
    e.deep_fine = e.deformed ? similarity(exec, moving, fixed, 0, whole, deep) : e.fine_affine;
    const double detail[2] = {contrast(exec, moving, 0) / textures[0], contrast(exec, fixed, 0) / textures[1]};
    e.sharpness = smaller(detail[0], detail[1]), e.roughness = larger(detail[0], detail[1]);
    e.thickness = larger(stretches(moving.to_world)[2] / moving.unit, stretches(fixed.to_world)[2] / fixed.unit);
    hsgk_verdict verdict = judge(e, alignment);
    for (const Scan* scan : {&moving, &fixed}) {
        // A bias field can hide enough of a head's foreground to make it pass for a template's brain.
        if (alignment.one_skull && scan->volume >= kMaxBrainVolume && has_strong_bias_field(exec, *scan))
            verdict.causes |= 1u << HSGK_BIAS_FIELD;
        if (!verdict.causes) continue;
        if (has_noisy_background(exec, *scan)) attribute_failure(verdict, HSGK_NOISY_BACKGROUND);
        else if (has_strong_bias_field(exec, *scan)) attribute_failure(verdict, HSGK_BIAS_FIELD);
    }
    return verdict;
}

}  // namespace hsg
