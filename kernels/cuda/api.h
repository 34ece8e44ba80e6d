/* What the CUDA library exports beside ../api.h and ../ops/api.h: memory for their arguments.
 *
 * These calls and those of ../api.h run on the library's own stream, one at a time on each device, and return when the
 * work is done. So an input that was made on another stream must be complete before the call. */
#ifndef HSG_KERNELS_CUDA_API_H
#define HSG_KERNELS_CUDA_API_H

#include "../api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hsgk_memory hsgk_memory;

/* Device memory, or page-locked host memory, aligned to 256 bytes. */
HSGK_API hsgk_status hsgk_allocate(const hsgk_context* context, int64_t bytes, int32_t on_host, hsgk_memory** memory,
                                   void** address, hsgk_error* error);
HSGK_API void hsgk_free_memory(hsgk_memory* memory);

HSGK_API hsgk_status hsgk_upload(const hsgk_context* context, void* to, const void* from, int64_t bytes, hsgk_error* error);
HSGK_API hsgk_status hsgk_download(const hsgk_context* context, void* to, const void* from, int64_t bytes, hsgk_error* error);

#ifdef __cplusplus
}
#endif
#endif
