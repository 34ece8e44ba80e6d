/* The C ABI of the kernels, which the Python package loads. It is internal: both sides ship together.
 *
 * World space is RAS millimetres, matrices are 4x4 by rows, and a transform maps fixed points to moving points.
 * A call returns HSGK_OK or fills *error. None throws, prints or aborts. Handles are immutable once made, so
 * any number of threads may share them. */
#ifndef HSG_KERNELS_API_H
#define HSG_KERNELS_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef HSGK_API
#define HSGK_API __attribute__((visibility("default")))
#endif

#define HSGK_MAX_SIDE 4096
#define HSGK_MAX_VOXELS (1 << 29)

typedef enum { HSGK_OK, HSGK_BAD_INPUT, HSGK_NO_MEMORY, HSGK_FAILED } hsgk_status;

typedef enum {
    HSGK_UINT8,
    HSGK_INT8,
    HSGK_UINT16,
    HSGK_INT16,
    HSGK_UINT32,
    HSGK_INT32,
    HSGK_UINT64,
    HSGK_INT64,
    HSGK_FLOAT32,
    HSGK_FLOAT64
} hsgk_type;

typedef struct {
    char subject[16]; /* the argument at fault, or empty */
    char message[240];
} hsgk_error;

/* Where a call runs. */
typedef struct {
    int32_t threads; /* 0: hsgk_default_threads() */
    int32_t device;  /* the CUDA build's device, and its operators' stream; the CPU build ignores both */
    void* stream;
} hsgk_context;

typedef struct {
    void* data; /* voxel (0, 0, 0) */
    int32_t type;
    int64_t shape[3];
    int64_t strides[3]; /* in elements, of any sign */
    double to_world[16];
} hsgk_volume;

/* float32 displacements in millimetres: component c of a voxel lies c * component_stride elements after it. */
typedef struct {
    hsgk_volume volume;
    int64_t component_stride;
} hsgk_field;

typedef struct hsgk_scan hsgk_scan;

typedef struct {
    double low, high; /* the intensities that become 0 and 1 */
    double foreground_ml;
} hsgk_scan_info;

/* What prepare decided, and finish needs. */
typedef struct {
    int64_t shape[3];
    double grid_to_world[16];
    double affine[16];
    int32_t searched, retried;
    int32_t
        mirrored; /* after a large rotation, the mirror image fitted better still; the affine itself never mirrors */
    int32_t one_skull;
    int32_t allow_reorientation; /* `retried` is a note, not a cause */
    int32_t pass_count;          /* how often to run the network, with hsgk_refill_inputs between two passes */
} hsgk_alignment;

/* docs/method.md defines each measure. */
typedef struct {
    double similarity_before, similarity_affine, similarity_after;
    double overlap, coverage;
    double volume_ratio, anisotropy;
    double folded_fraction;
    double similarity_deep;
} hsgk_quality;

typedef enum {
    HSGK_SKULL_ON_ONE_IMAGE,
    HSGK_DIFFERENT_CONTRAST,
    HSGK_WRONG_ORIENTATION,
    HSGK_TOO_LITTLE_OVERLAP,
    HSGK_IMPLAUSIBLE_AFFINE,
    HSGK_FOLDING,
    HSGK_LOW_SIMILARITY,
    HSGK_RETRIED_ROTATION,
    HSGK_LOW_RESOLUTION,
    HSGK_NOISY_BACKGROUND,
    HSGK_BIAS_FIELD,
    HSGK_FINDINGS
} hsgk_finding;

typedef struct {
    hsgk_quality quality;
    uint32_t causes; /* bit n: finding n fails the registration; 0 is a pass */
    uint32_t notes;  /* findings that don't fail it */
} hsgk_verdict;

/* Static strings; null for an unknown finding. */
HSGK_API const char* hsgk_finding_name(int32_t finding);
HSGK_API const char* hsgk_finding_advice(int32_t finding);

HSGK_API int32_t hsgk_default_threads(void);

/* The scan keeps its own windowed copy: the volumes can go once this returns. Voxels are masked where `mask` is
 * zero or `lesion_mask` is non-zero; either may be null. */
HSGK_API hsgk_status hsgk_analyse(const hsgk_context* context, const hsgk_volume* image, const hsgk_volume* mask,
                                  const hsgk_volume* lesion_mask, hsgk_scan** scan, hsgk_scan_info* info,
                                  hsgk_error* error);
HSGK_API void hsgk_free_scan(hsgk_scan* scan);

/* `init` may be null. The two inputs are C-ordered float arrays of `shape`, placed as the model says. */
HSGK_API hsgk_status hsgk_prepare(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                  const int64_t shape[3], int32_t fitted, const double* init, int32_t search,
                                  int32_t allow_reorientation, float* moving_input, float* fixed_input,
                                  hsgk_alignment* alignment, hsgk_error* error);

/* Refills the masked voxels of the two inputs from each other, aligned by the network's latest `displacement`. */
HSGK_API hsgk_status hsgk_refill_inputs(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                        const hsgk_alignment* alignment, const float* displacement,
                                        const int64_t displacement_shape[3], float* moving_input, float* fixed_input,
                                        hsgk_error* error);

/* `displacement` is the network's C-ordered output of shape (3, displacement_shape), or null for the affine alone.
 * `field` must have the fixed image's shape. */
HSGK_API hsgk_status hsgk_finish(const hsgk_context* context, const hsgk_scan* moving, const hsgk_scan* fixed,
                                 const hsgk_alignment* alignment, const float* displacement,
                                 const int64_t displacement_shape[3], const hsgk_field* field, hsgk_verdict* verdict,
                                 hsgk_error* error);

/* `out` has the field's shape. It is float32 for linear interpolation, and of the image's type for nearest. */
HSGK_API hsgk_status hsgk_resample(const hsgk_context* context, const hsgk_volume* image, const hsgk_field* field,
                                   int32_t nearest, double background, const hsgk_volume* out, hsgk_error* error);

/* Fixed points to moving points, or the reverse. Both (count, 3) arrays are in host memory, and may be the same. */
HSGK_API hsgk_status hsgk_map_points(const hsgk_context* context, const hsgk_field* field, int32_t reverse,
                                     const double* points, int64_t count, double* out, hsgk_error* error);

/* Fills `out`, on any grid, with the field that undoes `field`. */
HSGK_API hsgk_status hsgk_invert(const hsgk_context* context, const hsgk_field* field, const hsgk_field* out,
                                 hsgk_error* error);

/* At each voxel p of `inverse`, the distance in millimetres from p to field(inverse(p)). `out` is float32, with the
 * shape of `inverse`. */
HSGK_API hsgk_status hsgk_inverse_residual(const hsgk_context* context, const hsgk_field* field,
                                           const hsgk_field* inverse, const hsgk_volume* out, hsgk_error* error);

/* `out` is float32, with the field's shape. */
HSGK_API hsgk_status hsgk_jacobian(const hsgk_context* context, const hsgk_field* field, const hsgk_volume* out,
                                   hsgk_error* error);

/* Fills `out` with the field of a world-to-world matrix. */
HSGK_API hsgk_status hsgk_affine_field(const hsgk_context* context, const double matrix[16], const hsgk_field* out,
                                       hsgk_error* error);

#ifdef __cplusplus
}
#endif
#endif
