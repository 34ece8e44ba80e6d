/* libhsganet: deformable registration of 3-D brain MRI. C99; hsganet.hpp wraps it for C++17.
 *
 * Lengths are millimetres, and matrices are 4x4 by rows. A transform maps fixed points to moving points.
 * The caller owns every buffer, and the library keeps no pointer to one after a call returns.
 * No call throws, prints, exits or aborts.
 *
 * Threads: any thread may call any function. Calls that share a model take turns, so give each thread a model of its
 * own to register in parallel. Inputs may be shared. Don't close a model while a call is using it. */
#ifndef HSGANET_H
#define HSGANET_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HSG_API __attribute__((visibility("default")))

/* Rises, with the number in the library's SONAME, whenever a structure or a signature changes. */
#define HSG_ABI_VERSION 2

typedef enum {
    HSG_OK,
    HSG_FAILED_VERDICT, /* the registration ran and failed its quality checks; its field and result are filled */
    HSG_BAD_INPUT,
    HSG_BAD_MODEL,   /* missing, damaged, or made for another version or GPU */
    HSG_UNAVAILABLE, /* needs a backend that this build lacks, or a GPU that this machine lacks */
    HSG_NO_MEMORY,
    HSG_INTERNAL /* a backend or the system failed */
} hsg_status;

/* Why this thread's latest call that returned a status did not return HSG_OK; empty if it did. */
HSG_API const char* hsg_last_error(void);
HSG_API const char* hsg_version(void);
HSG_API int32_t hsg_abi_version(void);

/* ---- Volumes and fields ---- */

/* Neither a type nor a space is ever 0, so that one left unset is refused. */
typedef enum {
    HSG_UINT8 = 1,
    HSG_INT8,
    HSG_UINT16,
    HSG_INT16,
    HSG_UINT32,
    HSG_INT32,
    HSG_UINT64,
    HSG_INT64,
    HSG_FLOAT32,
    HSG_FLOAT64
} hsg_type;

/* Where the world's x, y and z point. NIfTI is RAS; ITK and DICOM are LPS. */
typedef enum { HSG_RAS = 1, HSG_LPS } hsg_space;

typedef enum { HSG_HOST, HSG_CUDA } hsg_memory;

typedef struct {
    void* data;     /* voxel (0, 0, 0); an input is never written to */
    int32_t type;   /* an hsg_type */
    int32_t space;  /* an hsg_space */
    int32_t memory; /* an hsg_memory, the same for all volumes and fields of a call */
    int64_t shape[3];
    int64_t strides[3];  /* in elements, of either sign */
    double to_world[16]; /* from an index to the centre of its voxel */
} hsg_volume;

/* float32 displacements in the volume's space: the world point p of a voxel maps to p + displacement.
 * A voxel's second and third components lie one and two times `component_stride` elements after its first. */
typedef struct {
    hsg_volume volume;
    int64_t component_stride;
} hsg_field;

/* Dense host arrays in which the first index varies fastest, as in NIfTI and ITK. For another layout or for device
 * memory, change the result's members. Nothing is checked until the result is used. */
HSG_API hsg_volume hsg_dense_volume(const void* data, int32_t type, const int64_t shape[3], const double to_world[16],
                                    int32_t space);
/* The same on the grid of another volume. A field's three components follow each other as whole volumes. */
HSG_API hsg_volume hsg_volume_like(const hsg_volume* grid, void* data, int32_t type);
HSG_API hsg_field hsg_field_like(const hsg_volume* grid, float* data);

/* 0 for a shape that every call would refuse, so it is safe to allocate by. */
HSG_API int64_t hsg_voxel_count(const hsg_volume* volume);

/* How a call runs. Zeros, or a null pointer, are the defaults. */
typedef struct {
    int32_t threads; /* 0: all that the process's affinity and CPU quota allow */
    void* stream; /* for HSG_CUDA buffers, a cudaStream_t: the call follows its earlier work, and returns when done */
} hsg_execution;

/* ---- Models ---- */

typedef struct hsg_model hsg_model;

/* The strings live as long as the model. */
typedef struct {
    const char* path;
    const char* backend; /* "openvino" or "tensorrt" */
    const char* preset;
    int64_t shape[3]; /* the network's grid; scans of any shape are resampled onto it */
} hsg_model_info;

/* `path` is an .onnx file (OpenVINO, on the CPU), a .plan (TensorRT, on GPU `device`), or null for the bundled model.
 * Registrations with it use `threads` threads, where 0 is as in hsg_execution. On failure *model is null. */
HSG_API hsg_status hsg_open(const char* path, int32_t threads, int32_t device, hsg_model** model);
HSG_API void hsg_close(hsg_model* model); /* null is allowed */
HSG_API hsg_status hsg_describe(const hsg_model* model, hsg_model_info* info);

/* Runs the probe that the model was exported with. HSG_BAD_MODEL if the answer is not PyTorch's, near enough. */
HSG_API hsg_status hsg_self_test(hsg_model* model);

/* ---- Registration ---- */

typedef enum { HSG_BOTH_STAGES, HSG_AFFINE_ONLY, HSG_NO_AFFINE } hsg_stages;

/* Zeros, or a null pointer, are the defaults. */
typedef struct {
    const hsg_volume* moving_mask; /* on any grid; voxels where it is zero drive neither the transform nor the verdict */
    const hsg_volume* fixed_mask;
    const double*
        init; /* fixed to moving points in the field's space: the affine's start, or with HSG_NO_AFFINE the affine */
    int32_t stages; /* an hsg_stages */
    void* stream;   /* as in hsg_execution */
    const hsg_volume* lesion_mask; /* on any grid; non-zero inside a lesion of the moving image, which is then masked */
    int32_t allow_reorientation;   /* non-zero: an affine that rotates by more than 70 degrees may pass */
} hsg_options;

/* The measures under "quality" in hsg-run's report.json. */
typedef struct {
    double similarity_before, similarity_affine, similarity_after, similarity_deep;
    double overlap, coverage;
    double volume_ratio, anisotropy;
    double folded_fraction;
} hsg_quality;

typedef struct {
    int32_t passed;
    uint32_t causes; /* bit n is set if finding n failed the registration */
    uint32_t notes;  /* findings to know of that did not fail it */
    hsg_quality quality;
    double affine[16]; /* the affine stage alone, in the field's space; the field already includes it */
} hsg_result;

/* Static strings, as in report.json; null for an unknown finding. */
HSG_API const char* hsg_finding_name(int32_t finding);
HSG_API const char* hsg_finding_advice(int32_t finding);

/* Fills `field`, which must lie on the grid of `fixed`, with the whole transform. */
HSG_API hsg_status hsg_register(hsg_model* model, const hsg_volume* moving, const hsg_volume* fixed,
                                const hsg_options* options, const hsg_field* field, hsg_result* result);

/* ---- Using a field. These need no model. An output must not share memory with an input. ---- */

/* Interpolates linearly. `out` is float32 on the field's grid, and is `background` outside `image`. NaN voxels are left
   out of the interpolation, and give `background` where they carry most of the weight. `background` may be NaN. */
HSG_API hsg_status hsg_warp_image(const hsg_field* field, const hsg_volume* image, double background,
                                  const hsg_volume* out, const hsg_execution* execution);

/* Takes the nearest voxel, so values stay exact. `out` has the type of `labels`, and is 0 outside them. */
HSG_API hsg_status hsg_warp_labels(const hsg_field* field, const hsg_volume* labels, const hsg_volume* out,
                                   const hsg_execution* execution);

typedef enum { HSG_MOVING_TO_FIXED = 1, HSG_FIXED_TO_MOVING } hsg_direction;

/* `points` and `out` hold x, y, z for each point in the field's space. Both are in host memory, and may be the same.
 * HSG_MOVING_TO_FIXED carries landmarks to where they lie in the warped image. */
HSG_API hsg_status hsg_warp_points(const hsg_field* field, int32_t direction, const double* points, int64_t count,
                                   double* out, const hsg_execution* execution);

/* Fills `out`, usually on the moving image's grid, with the field that undoes `field`. */
HSG_API hsg_status hsg_invert(const hsg_field* field, const hsg_field* out, const hsg_execution* execution);

/* At each voxel p of `inverse`, the distance in millimetres from p to field(inverse(p)). It is large where hsg_invert
 * did not converge because `field` folds. Both fields are in one space; `out` is float32 on the grid of `inverse`. */
HSG_API hsg_status hsg_inverse_residual(const hsg_field* field, const hsg_field* inverse, const hsg_volume* out,
                                        const hsg_execution* execution);

/* The transform's Jacobian determinant. `out` is float32 on the field's grid. */
HSG_API hsg_status hsg_jacobian(const hsg_field* field, const hsg_volume* out, const hsg_execution* execution);

/* ---- A pair to test with ---- */

/* Draws a synthetic brain and a deformed partner into host arrays of `shape`, in which the LAST index varies fastest.
 * The axes run left, inferior and anterior, over 160 x 192 x 224 mm. `displacement` may be null, or takes three such
 * arrays in a row: the truth, in voxels along each axis, so that fixed(p) = moving(p + displacement(p)). */
HSG_API hsg_status hsg_draw_phantom(const int64_t shape[3], int64_t seed, float* moving, float* fixed,
                                    float* displacement);

#ifdef __cplusplus
}
#endif
#endif
