/* A stand-in for libcuda.so.1 over host memory, with two devices. It runs work at once, counts what is alive, and
   enforces two of the real driver's rules: most calls need a current context, and a capture records and doesn't run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900 };
typedef void (*Work)(void);

int alive, graph_launches;
static __thread intptr_t contexts[16]; /* a context is its device's index plus one */
static __thread int depth;
static void* capturing;
static Work captured;

#define IN_CONTEXT if (!depth) return INVALID_CONTEXT
#define OUTSIDE_CAPTURE(stream) IN_CONTEXT; if (capturing && capturing == (stream)) return CAPTURE_UNSUPPORTED

static int make(void** made, size_t size) { IN_CONTEXT; ++alive; return posix_memalign(made, 256, size); }
static int destroy(void* made) { IN_CONTEXT; --alive; free(made); return 0; }
static int make_graph(void** graph, Work work) { int status = make(graph, sizeof work); *(Work*)*graph = work; return status; }

int launch(void* stream, Work work) {
    IN_CONTEXT;
    if (capturing && capturing == stream) captured = work; else work();
    return 0;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* status) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (status) *status = !*function;
    return 0;
}
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strncpy(name, "Stand-in", size); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? 8 : 9 - 3 * device; return 0; }
int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { *context = device + 1; return 0; }
int cuCtxGetCurrent(intptr_t* context) { *context = contexts[depth]; return 0; }
int cuCtxGetDevice(int* device) { IN_CONTEXT; *device = contexts[depth] - 1; return 0; }
int cuCtxPushCurrent(intptr_t context) { contexts[++depth] = context; return 0; }
int cuCtxPopCurrent(intptr_t* context) { IN_CONTEXT; *context = contexts[depth--]; return 0; }
int cuCtxSynchronize(void) { IN_CONTEXT; return 0; }
int cuPointerGetAttribute(int* device, int which, void* pointer) { *device = 0; return which == 9 ? 0 : INVALID_VALUE; }
int cuMemAlloc(void** pointer, size_t size) { return make(pointer, size); }
int cuMemHostAlloc(void** pointer, size_t size, unsigned flags) { return make(pointer, size); }
int cuMemFree(void* pointer) { return destroy(pointer); }
int cuMemFreeHost(void* pointer) { return destroy(pointer); }
int cuMemcpyHtoDAsync(void* to, void* from, size_t size, void* stream) { IN_CONTEXT; memcpy(to, from, size); return 0; }
int cuMemcpyDtoHAsync(void* to, void* from, size_t size, void* stream) { IN_CONTEXT; memcpy(to, from, size); return 0; }
int cuStreamCreate(void** stream, unsigned flags) { return make(stream, 1); }
int cuStreamDestroy(void* stream) { return destroy(stream); }
int cuStreamSynchronize(void* stream) { OUTSIDE_CAPTURE(stream); return 0; }
int cuStreamWaitEvent(void* stream, void* event, unsigned flags) { OUTSIDE_CAPTURE(stream); return 0; }
int cuStreamIsCapturing(void* stream, int* status) { *status = capturing && capturing == stream; return 0; }
int cuStreamBeginCapture(void* stream, int mode) { capturing = stream; return (uintptr_t)stream > 1 ? 0 : CAPTURE_UNSUPPORTED; }
int cuStreamEndCapture(void* stream, void** graph) { capturing = NULL; return make_graph(graph, captured); }
int cuEventCreate(void** event, unsigned flags) { return make(event, 1); }
int cuEventDestroy(void* event) { return destroy(event); }
int cuEventRecord(void* event, void* stream) { IN_CONTEXT; return 0; }
int cuEventSynchronize(void* event) { IN_CONTEXT; return 0; }
int cuGraphInstantiateWithFlags(void** runnable, Work* graph, uint64_t flags) { return make_graph(runnable, *graph); }
int cuGraphDestroy(void* graph) { return destroy(graph); }
int cuGraphExecDestroy(void* runnable) { return destroy(runnable); }
int cuGraphLaunch(Work* runnable, void* stream) { OUTSIDE_CAPTURE(stream); ++graph_launches; (*runnable)(); return 0; }
