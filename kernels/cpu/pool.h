#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hsg::cpu {

// Threads that live for one call into the library, so that there is no global state to share or to lose in a fork.
class Pool {
public:
    using Task = std::function<void(int index, int worker)>;

    explicit Pool(int threads);
    ~Pool();
    int threads() const { return threads_; }
    // Runs task(0) ... task(count - 1) on the calling thread and the workers. A task must not throw.
    void run(int count, const Task& task);

private:
    void work(int worker);
    void drain(int worker);

    int threads_;
    std::vector<std::thread> workers_;
    std::mutex mutex_;
    std::condition_variable wake_, idle_;
    const Task* task_ = nullptr;
    int count_ = 0;
    bool stop_ = false;
    std::atomic<int> next_{0}, busy_{0};
    std::atomic<unsigned> round_{0};
};

}  // namespace hsg::cpu
