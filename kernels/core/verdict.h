// From the measures to a verdict, with the likely cause of a failure.
#pragma once

#include "measure.h"

namespace hsg {

struct FindingText {
    const char *name, *advice;
};

// In the order of hsgk_finding.
constexpr FindingText kFindings[HSGK_FINDINGS] = {
    {"skull_on_one_image",
     "One image seems to have a skull and the other not: for the best result strip both, or neither."},
    {"different_contrast",
     "The images seem to differ in contrast: the model registers T1-weighted scans to each other."},
    {"wrong_orientation",
     "A header seems to give the wrong orientation, which can swap the hemispheres: check both images in a viewer, "
     "left and right too, and correct the header. If one image is only rotated, use --allow-reorientation."},
    {"too_little_overlap",
     "The images share too little anatomy: check that both cover the whole brain, and any mask or initial affine."},
    {"implausible_affine",
     "The affine stretches more than two heads differ: check the voxel sizes and units in both headers."},
    {"folding", "The transform folds over itself: look for artefacts or large lesions, or use the affine alone."},
    {"low_similarity",
     "The images still differ after registration: check that both are T1-weighted scans of a brain, without heavy "
     "noise or artefacts."},
    {"retried_rotation",
     "The images matched only after a large rotation, so a header may have the wrong orientation: check left and "
     "right, since a mirrored header can't be detected."},
    {"low_resolution",
     "One image is too blurred, or its slices too thick, for its structures to be aligned: use a sharper scan, with "
     "slices of 6 mm or less."},
    {"noisy_background",
     "One image's background is noise as bright as tissue, as in an MP2RAGE UNI image: use the denoised image, or "
     "strip "
     "the skull first."},
    {"bias_field",
     "One image's intensity changes severalfold across the brain, as under a surface coil: correct the bias field "
     "first, for example with N4."},
};

struct Evidence {
    hsgk_quality quality;
    Overlap of_fixed, of_moving;
    double deep_affine;    // quality.similarity_deep before the network
    double fine_affine;    // the same at 2 mm
    double tissue_affine;  // and at 2 mm without the CSF, which leaves the contrast of grey and white matter
    double deep_fine;      // after the network at 2 mm, where noise shows
    double sharpness;      // the blurrier scan's contrast at 2 mm over that at 4 mm
    double roughness;      // the same for the other scan; noise raises it
    double thickness;      // the longest side of a voxel, in units of the anatomy
    bool deformed;
};

// FLAIR shares T1's dark CSF, so the two correlate until the CSF is left out. Heavy noise does the same to a T1 pair.
inline bool has_other_tissue_contrast(const Evidence& e) {
    constexpr double kMinTissueShare = 0.3, kMinCorrelation = 0.2, kMaxRoughness = 1.4, kInverted = -0.1;
    if (e.tissue_affine < kInverted) return true;
    return e.fine_affine > kMinCorrelation && e.tissue_affine < kMinTissueShare * e.fine_affine &&
           e.roughness < kMaxRoughness;
}

// The limits sit between the ordinary pairs and the spoilt ones of tests/kernels/hard_pairs.py.
inline hsgk_verdict judge(const Evidence& e, const hsgk_alignment& alignment) {
    const hsgk_quality& q = e.quality;
    hsgk_verdict verdict{q, 0, 0};
    auto fail_if = [&](bool holds, hsgk_finding finding) { verdict.causes |= uint32_t(holds) << finding; };
    // Something odd that the result may have overcome: it fails only if the anatomy doesn't match well.
    auto doubt_if = [&](bool holds, bool overcome, hsgk_finding finding) {
        (overcome ? verdict.notes : verdict.causes) |= uint32_t(holds) << finding;
    };

    // A network bends almost anything into some likeness. So where the affine found little, or noise drowns the fine
    // structure, only a close match will do. Very large ventricles leave the affine least of all to find.
    const bool close = q.similarity_deep > 0.82 && q.similarity_after > 0.87 && q.overlap > 0.95;
    const bool convincing =
        e.deformed ? q.similarity_deep > 0.8 && e.deep_affine > (close ? 0.15 : 0.25) : e.deep_affine > 0.55;
    const bool fair =
        e.deformed ? q.similarity_deep > 0.66 && e.deep_fine > 0.45 && e.deep_affine > 0.45 : e.deep_affine > 0.35;
    const bool similar = convincing || (fair && e.roughness < 1.4);
    // Outputs lie on the fixed grid, so anatomy that only the fixed image shows matters more than the reverse.
    const bool covered = e.of_fixed.seen > 0.88 && e.of_moving.seen > 0.6;
    const bool matched = alignment.one_skull ? larger(e.of_fixed.shared, e.of_moving.shared) > 0.8
                                             : e.of_fixed.shared > 0.8 && e.of_moving.shared > 0.6;
    const bool outlines_match = alignment.searched ? q.overlap > 0.7 : q.overlap > 0.93;
    const bool other_contrast = (e.deep_affine < 0.15 && outlines_match) || has_other_tissue_contrast(e);

    fail_if(other_contrast, HSGK_DIFFERENT_CONTRAST);
    fail_if(!covered || (!matched && !other_contrast), HSGK_TOO_LITTLE_OVERLAP);
    fail_if(alignment.mirrored || (alignment.retried && !(similar && alignment.allow_reorientation)),
            HSGK_WRONG_ORIENTATION);
    fail_if(q.folded_fraction > 0.02, HSGK_FOLDING);
    fail_if(e.thickness > 9 || (e.sharpness < 0.61 && e.deep_fine < 0.8 && !other_contrast), HSGK_LOW_RESOLUTION);
    doubt_if(alignment.one_skull, convincing, HSGK_SKULL_ON_ONE_IMAGE);
    doubt_if(q.anisotropy > 1.5 || q.volume_ratio > 4 || q.volume_ratio < 0.25, convincing && e.deep_affine > 0.58,
             HSGK_IMPLAUSIBLE_AFFINE);
    doubt_if(alignment.retried, true, HSGK_RETRIED_ROTATION);
    fail_if(!similar && !verdict.causes, HSGK_LOW_SIMILARITY);
    verdict.notes &= ~verdict.causes;
    return verdict;
}

// Names `artefact` in place of the causes that are only its symptoms.
inline void attribute_failure(hsgk_verdict& verdict, hsgk_finding artefact) {
    constexpr uint32_t kSymptoms = 1u << HSGK_SKULL_ON_ONE_IMAGE | 1u << HSGK_DIFFERENT_CONTRAST |
                                   1u << HSGK_TOO_LITTLE_OVERLAP | 1u << HSGK_IMPLAUSIBLE_AFFINE |
                                   1u << HSGK_LOW_SIMILARITY;
    if (verdict.causes & kSymptoms) verdict.causes = (verdict.causes & ~kSymptoms) | 1u << artefact;
}

}  // namespace hsg
