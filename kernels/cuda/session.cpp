#include "session.h"

#include <map>

#include "../core/entry.h"
#include "api.h"

namespace hsg::cuda {
namespace {

// A deleter runs on any thread and can report nothing.
template <class F>
auto deleter(int device, F free) {
    return [=](void* memory) noexcept {
        try {
            const DeviceScope scope(device);
            check(free(memory));
        } catch (const std::exception&) {
        }
    };
}

}  // namespace

// Made on first use and kept until the process ends, as CUDA may already be gone when static objects are destroyed.
struct Session::Device {
    int index;
    cudaStream_t stream = nullptr;
    cudaMemPool_t pool = nullptr;
    void* mailbox = nullptr;
    std::mutex turn;

    static Device& get(int index) {
        require(index >= 0, "", "the device's number is negative");
        static std::mutex mutex;
        static auto& devices = *new std::map<int, Device>;
        const std::lock_guard<std::mutex> lock(mutex);
        Device& device = devices[index];
        device.index = index;
        if (!device.mailbox) device.open();
        return device;
    }

    void open() {
        if (!stream) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        cudaMemPoolProps properties{};
        properties.allocType = cudaMemAllocationTypePinned;
        properties.location.type = cudaMemLocationTypeDevice, properties.location.id = index;
        if (!pool) check(cudaMemPoolCreate(&pool, &properties));
        // By default a pool hands its memory back at every wait. This much holds a 1 mm pair and its results.
        uint64_t kept = uint64_t(1) << 30;
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
        // With unified addressing, which every 64-bit system has, the device uses the host's own pointer.
        check(cudaHostAlloc(&mailbox, kMailboxBytes, cudaHostAllocMapped));
    }
};

Session::Session(const hsgk_context& context) : scope_(context.device), device_(Device::get(context.device)), turn_(device_.turn) {}

// After a failure, too, nothing may still be writing to the caller's memory.
Session::~Session() { cudaStreamSynchronize(stream()); }

cudaStream_t Session::stream() const { return device_.stream; }
void* Session::mailbox() const { return device_.mailbox; }
void Session::wait() { check(cudaStreamSynchronize(stream())); }

void Session::copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    check(cudaMemcpyAsync(to, from, bytes, kind, stream()));
    wait();
}

std::shared_ptr<void> Session::allocate_bytes(size_t bytes) {
    void* memory = nullptr;
    check(cudaMallocFromPoolAsync(&memory, larger<size_t>(bytes, 1), device_.pool, stream()));
    return {memory, deleter(device_.index, [queue = stream()](void* used) { return cudaFreeAsync(used, queue); })};
}

std::shared_ptr<void> Session::allocate_on_host(size_t bytes) {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, larger<size_t>(bytes, 1), cudaHostAllocPortable));
    return {memory, deleter(device_.index, cudaFreeHost)};
}

}  // namespace hsg::cuda

using hsg::cuda::Session;

struct hsgk_memory {
    std::shared_ptr<void> owner;
};

extern "C" hsgk_status hsgk_allocate(const hsgk_context* context, int64_t bytes, int32_t on_host, hsgk_memory** memory,
                                     void** address, hsgk_error* error) {
    return hsg::guarded<Session>(context, error, [&](Session& session) {
        hsg::require(bytes >= 0 && memory && address, "", "the size is negative, or a result is a null pointer");
        *memory = new hsgk_memory{on_host ? session.allocate_on_host(bytes) : session.allocate<char>(bytes)};
        *address = (*memory)->owner.get();
    });
}

extern "C" void hsgk_free_memory(hsgk_memory* memory) { delete memory; }

extern "C" hsgk_status hsgk_upload(const hsgk_context* context, void* to, const void* from, int64_t bytes, hsgk_error* error) {
    return hsg::guarded<Session>(context, error, [&](Session& session) {
        session.upload(static_cast<char*>(to), static_cast<const char*>(from), bytes);
    });
}

extern "C" hsgk_status hsgk_download(const hsgk_context* context, void* to, const void* from, int64_t bytes, hsgk_error* error) {
    return hsg::guarded<Session>(context, error, [&](Session& session) {
        session.download(static_cast<char*>(to), static_cast<const char*>(from), bytes);
    });
}
