#include "pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

namespace hsg::cpu {
namespace {

// The affine search hands out a job every few hundred microseconds, and waking a sleeping thread takes tens.
template <class F>
void poll_briefly(F done) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(30);
    while (!done() && std::chrono::steady_clock::now() < until) {
    }
}

}  // namespace

Pool::Pool(int threads) : threads_(std::clamp(threads, 1, 256)) {}

Pool::~Pool() {
    {
        std::lock_guard lock(mutex_);
        stop_ = true, ++round_;
    }
    wake_.notify_all();
    for (std::thread& worker : workers_) worker.join();
}

void Pool::drain(int worker) {
    for (int index; (index = next_++) < count_;) (*task_)(index, worker);
}

void Pool::work(int worker) {
    for (unsigned seen = 0;;) {
        poll_briefly([&] { return round_ != seen; });
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [&] { return round_ != seen; });
        if (stop_) return;
        seen = round_;
        if (!task_) continue;  // the others finished before this one woke
        ++busy_;
        lock.unlock();
        drain(worker);
        lock.lock();
        if (--busy_ == 0) idle_.notify_one();
    }
}

void Pool::run(int count, const Task& task) {
    try {
        while (int(workers_.size()) + 1 < std::min(threads_, count))
            workers_.emplace_back(&Pool::work, this, int(workers_.size()) + 1);
    } catch (const std::system_error&) {
        threads_ = int(workers_.size()) + 1;  // at the system's limit; the answer doesn't depend on the count
    }
    if (count == 1 || workers_.empty()) {
        for (int index = 0; index < count; ++index) task(index, 0);
        return;
    }
    std::unique_lock lock(mutex_);
    task_ = &task, count_ = count, next_ = 0, ++round_;
    lock.unlock();
    wake_.notify_all();
    drain(0);
    poll_briefly([&] { return busy_ == 0; });
    lock.lock();
    idle_.wait(lock, [&] { return busy_ == 0; });
    task_ = nullptr;
}

}  // namespace hsg::cpu
