/* The C ABI of the inference-only layers, which only the CUDA library exports. The conventions are those of
 * ../ops/api.h: calls queue work on the context's stream, and no output may overlap an input. */
#ifndef HSG_KERNELS_CUDA_INFERENCE_API_H
#define HSG_KERNELS_CUDA_INFERENCE_API_H

#include "../ops/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    HSGK_IDENTITY,
    HSGK_LEAKY_RELU, /* the parameter is the negative slope */
    HSGK_TANH,
    HSGK_RMS_NORM /* x / sqrt(mean(x^2) + parameter) over the channels, of which there must be 8 */
} hsgk_activation;

/* A convolution of stride 1, zero-padded to keep the size. Channels are counted in packs of 8. */
typedef struct {
    const void* weights;     /* FP16, ordered as convolution.cu describes */
    const float* bias;       /* one per output channel, padded to whole packs */
    int32_t kernel_size;     /* 1 or 3 */
    int32_t packs_per_group; /* 1, 2 or 3: the input packs that are staged in shared memory at a time */
    int32_t activation;
    float activation_parameter;
    float scale;
} hsgk_convolution;

/* out = scale * activation(convolution(x * input_multiplier) + bias) * multiplier + residual, with FP16 products and
 * FP32 sums. `input_multiplier`, `multiplier` and `residual` may be null. The channels of `input_multiplier` repeat to
 * match those of `x`, both must then be FP16, and the kernel size 1. FP16 tensors must be channels-last with whole,
 * aligned packs. FP32 tensors may have any strides, and an FP32 `x` needs packs_per_group 1. */
HSGK_API hsgk_status hsgk_convolve(const hsgk_context* context, const hsgk_tensor* x, const hsgk_convolution* layer,
                                   const hsgk_tensor* input_multiplier, const hsgk_tensor* multiplier,
                                   const hsgk_tensor* residual, const hsgk_tensor* out, hsgk_error* error);

/* out = x at twice the resolution, trilinear and cell-centred. */
HSGK_API hsgk_status hsgk_upsample(const hsgk_context* context, const hsgk_tensor* x, const hsgk_tensor* out,
                                   hsgk_error* error);

/* The three below take FP32. */

/* out = x minus its mean over the 3x3x3 neighbours that lie inside the volume. */
HSGK_API hsgk_status hsgk_subtract_local_mean(const hsgk_context* context, const hsgk_tensor* x, const hsgk_tensor* out,
                                              hsgk_error* error);

/* out = field + step + J step, where J holds the central differences of `field`, whose border repeats. */
HSGK_API hsgk_status hsgk_compose_first_order(const hsgk_context* context, const hsgk_tensor* field,
                                              const hsgk_tensor* step, const hsgk_tensor* out, hsgk_error* error);

/* out = det(I + J), in one channel. */
HSGK_API hsgk_status hsgk_compute_determinant(const hsgk_context* context, const hsgk_tensor* field,
                                              const hsgk_tensor* out, hsgk_error* error);

#ifdef __cplusplus
}
#endif
#endif
