// One fiber per thread, and the few CUDA calls that the library makes. HSG_THREAD_ORDER=reverse runs the blocks and
// their threads from last to first, since a missing barrier often shows in only one order.
#include "emulator.h"

#include <cuda.h>
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace {

std::recursive_mutex gpu;
std::map<void*, size_t> device_memory;
thread_local int contexts = 0;

void insist(bool holds, const char* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "emulator: %s\n", otherwise);
    std::abort();
}

// Device memory is poisoned except while the device works, so AddressSanitizer catches host code that reads it.
struct Working {
    std::lock_guard<std::recursive_mutex> lock{gpu};
    Working() {
        for (auto [memory, bytes] : device_memory) __asan_unpoison_memory_region(memory, bytes);
    }
    ~Working() {
        for (auto [memory, bytes] : device_memory) __asan_poison_memory_region(memory, bytes);
    }
};

bool on_device(const void* address) {
    auto next = device_memory.upper_bound(const_cast<void*>(address));
    return next != device_memory.begin() && (--next, address < static_cast<char*>(next->first) + next->second);
}

// Full of NaN, so that reading what was never written shows.
void* allocate(size_t bytes) {
    insist(contexts > 0, "memory was allocated outside a DeviceScope");
    void* memory = nullptr;
    return posix_memalign(&memory, 256, bytes) ? nullptr : std::memset(memory, 0xff, bytes);
}

struct Fiber {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(32 << 10);
    bool done;
};

std::vector<Fiber> fibers;
ucontext_t scheduler;
Fiber* running;
const std::function<void()>* body;

// swapcontext would do, but AddressSanitizer warns about it.
void switch_to(ucontext_t& from, ucontext_t& to) {
    volatile bool resumed = false;
    getcontext(&from);
    if (resumed) return;
    resumed = true;
    setcontext(&to);
}

void start(Fiber& fiber) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler, fiber.done = false;
    makecontext(&fiber.context, [] { (*body)(), running->done = true; }, 0);
}

// Runs a thread up to its next barrier, and says whether it has ended instead.
bool resume(Fiber& fiber) {
    running = &fiber;
    switch_to(scheduler, fiber.context);
    running = nullptr;
    return fiber.done;
}

size_t count(dim3 size) { return size_t(size.x) * size.y * size.z; }

uint3 nth(size_t n, dim3 size, bool reverse) {
    if (reverse) n = count(size) - 1 - n;
    return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

void run_block(bool reverse) {
    const size_t threads = count(blockDim);
    threadIdx = nth(0, blockDim, reverse), start(fibers[0]);
    if (resume(fibers[0])) {  // no barrier, so the other threads need no stacks
        for (size_t n = 1; n < threads; ++n) threadIdx = nth(n, blockDim, reverse), (*body)();
        return;
    }
    for (size_t n = 1; n < threads; ++n) start(fibers[n]);
    for (size_t first = 1; !fibers[0].done; first = 0)
        for (size_t n = first; n < threads; ++n) {
            threadIdx = nth(n, blockDim, reverse);
            const bool ended = resume(fibers[n]);
            insist(ended == fibers[0].done, "only some of a block's threads reached a barrier");
        }
}

}  // namespace

void __syncthreads() {
    insist(running, "only some of a block's threads reached a barrier");
    switch_to(running->context, scheduler);
}

void emulate(dim3 blocks, dim3 threads, const std::function<void()>& thread) {
    insist(count(threads) >= 1 && count(threads) <= 1024 && threads.z <= 64, "a GPU has no such block");
    insist(count(blocks) >= 1 && blocks.x <= INT32_MAX && blocks.y <= 65535 && blocks.z <= 65535, "a GPU has no such grid");
    const char* order = std::getenv("HSG_THREAD_ORDER");
    const bool reverse = order && std::string(order) == "reverse";
    const Working working;
    if (fibers.size() < count(threads)) fibers.resize(count(threads));
    gridDim = blocks, blockDim = threads, body = &thread;
    for (size_t n = 0; n < count(blocks); ++n) blockIdx = nth(n, blocks, reverse), run_block(reverse);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated error"; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemPoolCreate(cudaMemPool_t*, const cudaMemPoolProps*) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
    return (*memory = allocate(bytes)) ? cudaSuccess : cudaErrorMemoryAllocation;
}
cudaError_t cudaFreeHost(void* memory) { return std::free(memory), cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t, cudaStream_t) {
    constexpr size_t kCapacity = size_t(1) << 32;
    if (bytes > kCapacity || !(*memory = allocate(bytes))) return cudaErrorMemoryAllocation;
    const Working working;
    device_memory[*memory] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
    const std::lock_guard lock(gpu);
    insist(contexts > 0 && device_memory.erase(memory), "memory was freed twice, or outside a DeviceScope");
    return std::free(memory), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
    const Working working;
    const bool up = kind == cudaMemcpyHostToDevice;
    insist(on_device(to) == up && on_device(from) != up, "a copy's pointers don't match its direction");
    return std::memcpy(to, from, bytes), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
    const Working working;
    insist(on_device(memory), "host memory was set as if it were the device's");
    return std::memset(memory, value, bytes), cudaSuccess;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, index ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = nullptr, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return ++contexts, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return --contexts, CUDA_SUCCESS; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
#define ENTRY(function) {#function, reinterpret_cast<void*>(function)}
    std::map<std::string, void*> known{ENTRY(cuInit), ENTRY(cuDeviceGet), ENTRY(cuDevicePrimaryCtxRetain),
                                       ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent)};
    return *address = known[name], cudaSuccess;
}
