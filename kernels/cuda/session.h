// One call's turn on a device: its stream, and the memory that the library keeps there between calls.
#pragma once

#include <memory>
#include <mutex>

#include "runtime.h"

namespace hsg::cuda {

class Session {
public:
    static constexpr size_t kMailboxBytes = 128 << 10;

    explicit Session(const hsgk_context& context);
    ~Session();

    // Freed in stream order, so it may be dropped while a kernel still uses it, and from any thread.
    template <class T>
    std::shared_ptr<T> allocate(int64_t count) { return std::static_pointer_cast<T>(allocate_bytes(count * sizeof(T))); }
    std::shared_ptr<void> allocate_on_host(size_t bytes);

    template <class T>
    void upload(T* to, const T* from, size_t count) { copy(to, from, count * sizeof(T), cudaMemcpyHostToDevice); }
    template <class T>
    void download(T* to, const T* from, size_t count) { copy(to, from, count * sizeof(T), cudaMemcpyDeviceToHost); }
    void wait();

protected:
    cudaStream_t stream() const;
    // Host memory that kernels can write, so that a small result costs one wait and no copy.
    void* mailbox() const;

private:
    struct Device;
    std::shared_ptr<void> allocate_bytes(size_t bytes);
    void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);

    DeviceScope scope_;
    Device& device_;
    std::lock_guard<std::mutex> turn_;
};

}  // namespace hsg::cuda
