/* The C ABI through which Python reads and checks model files. The C library calls the C++ behind it directly.
 *
 * A call hands its results to `sink`, a piece at a time. After a failure, the last piece is the message. */
#ifndef HSG_KERNELS_MODEL_API_H
#define HSG_KERNELS_MODEL_API_H

#include "../api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*hsgk_sink)(const char* bytes, int64_t size);

typedef struct {
    const char *path, *model, *package, *version;
    int32_t sm;
} hsgk_recipe;

/* How far a field lies from FP32 PyTorch's, and how far that one moves on average, in voxels. */
typedef struct {
    double mean, tail, displacement;
    double
        scale; /* shrinks the limits for a model that hardly moves, which would otherwise pass whatever it computed */
    int32_t passed;
    char summary[156];
} hsgk_parity;

/* C-ordered arrays whose axes run left, inferior and anterior. All but the two images may be null. */
typedef struct {
    float *moving, *fixed; /* in [0, 1] */
    uint8_t *moving_labels, *fixed_labels;
    float* displacement; /* (3, X, Y, Z) in voxels: fixed(p) = moving(p + displacement(p)) */
} hsgk_phantom;

HSGK_API int32_t hsgk_model_format(void);
HSGK_API int32_t hsgk_plan_format(void);

/* Both give the file's content, and then each key and value of its metadata. */
HSGK_API hsgk_status hsgk_read_onnx(const char* path, hsgk_sink sink);
HSGK_API hsgk_status hsgk_read_plan(const char* path, int32_t device, hsgk_sink sink);

/* fusion.h, and the two calls that run its steps. Each shape is a piece of five int64; `sizes` are in elements. */
HSGK_API hsgk_status hsgk_fuse_for_cpu(const char* model, int64_t size, int32_t threads, hsgk_sink sink);
HSGK_API hsgk_status hsgk_step_shapes(const char* step, int64_t size, hsgk_sink sink);
HSGK_API hsgk_status hsgk_run_step(const char* step, int64_t size, float* const* tensors, const int64_t* sizes,
                                   int32_t count, hsgk_sink sink);

HSGK_API hsgk_status hsgk_plan_advice(const hsgk_recipe* recipe, int32_t device, hsgk_sink sink);
HSGK_API hsgk_status hsgk_require_plan(const hsgk_recipe* recipe, int32_t device, int32_t sm, const char* gpu_name,
                                       const char* installed_version, hsgk_sink sink);

/* `answer` is (3, count), at the flat indices `points` of `field`, which is (3, cells). */
HSGK_API hsgk_status hsgk_compare(const uint32_t* points, const float* answer, int64_t count, const float* field,
                                  int64_t cells, hsgk_parity* parity, hsgk_sink sink);

HSGK_API hsgk_status hsgk_draw_phantom(const int64_t shape[3], int64_t seed, const hsgk_phantom* out, hsgk_sink sink);

#ifdef __cplusplus
}
#endif
#endif
