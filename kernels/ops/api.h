/* The C ABI of the network's operators. The CPU and CUDA libraries both export it; see ../api.h for the conventions.
 *
 * The CUDA library takes device pointers and only queues work on the context's stream: it neither waits nor allocates,
 * so a CUDA graph can capture it. A negative device means the caller's current CUDA context.
 * The CPU library takes FP32 only. No output may overlap an input. */
#ifndef HSG_KERNELS_OPS_API_H
#define HSG_KERNELS_OPS_API_H

#include "../api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { HSGK_FP32, HSGK_FP16 } hsgk_precision;

/* (N, C, X, Y, Z). Any strides are right; dense channels or a dense last axis are fast. */
typedef struct {
    void* data;
    int32_t precision;
    int64_t shape[5];
    int64_t strides[5]; /* in elements, none negative */
} hsgk_tensor;

/* What a warp returns at voxel p of a three-channel FP32 field d. All clamp at the border; a NaN in d gives NaN. */
typedef enum {
    HSGK_WARP,         /* volume(p + d(p)), trilinear */
    HSGK_WARP_NEAREST, /* the same from the nearest voxel, halves to even */
    HSGK_SAMPLE,       /* volume(d(p)), trilinear */
    HSGK_COMPOSE       /* d(p) + s volume(p + d(p)): the volume is a field s times coarser, cell-centred, in its own voxels */
} hsgk_sampling;

/* The bytes of scratch memory, aligned to 64, that a call below needs for an `x` of this shape and precision. */
HSGK_API int64_t hsgk_max_relative_workspace(const hsgk_tensor* x, int64_t k, int32_t backward);

/* out = (x, x - the least of x's neighbours, itself included), joined along the channels. */
HSGK_API hsgk_status hsgk_max_relative(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                       const hsgk_tensor* out, void* workspace, hsgk_error* error);

HSGK_API hsgk_status hsgk_warp(const hsgk_context* context, const hsgk_tensor* volume, const hsgk_tensor* field,
                               int32_t sampling, const hsgk_tensor* out, hsgk_error* error);

/* The backward passes are FP32. They add to `to_x` and `to_volume`, and overwrite `to_field`.
 * `to_x` has the strides of `x`, and `to_volume` those of `volume`. Either of a warp's results may be null. */
HSGK_API hsgk_status hsgk_max_relative_backward(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                                const hsgk_tensor* gradient, const hsgk_tensor* to_x, void* workspace,
                                                hsgk_error* error);
HSGK_API hsgk_status hsgk_warp_backward(const hsgk_context* context, const hsgk_tensor* volume, const hsgk_tensor* field,
                                        int32_t sampling, const hsgk_tensor* gradient, const hsgk_tensor* to_volume,
                                        const hsgk_tensor* to_field, hsgk_error* error);

#ifdef __cplusplus
}
#endif
#endif
