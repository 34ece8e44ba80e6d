// The CPU executor. The code in core/ is written against this interface, and the CUDA executor has the same one.
//
//   allocate<T>(n)              uninitialised memory that functors can use
//   upload, download            n elements from and to the host; download waits for earlier work
//   for_each(size, f)           f(x, y, z) at every index, in any order
//   sum<N>(size, f)             the sum of the Terms<N> that f(x, y, z) returns, the same on every run
//   histogram(size, bins, f)    how often f(x, y, z) returns each bin; -1 is not counted
//   wait()                      returns once all work is done
//
// A functor may also have run<K>(x, y, z), which does K voxels of a row at once. The CPU prefers it, and in for_each
// lets the last run of a row overlap the one before.
//
// Work is cut into pieces by its size alone and sums are added in a fixed order, so that the answer doesn't depend on
// the number of threads or on the instruction set.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <type_traits>
#include <vector>

#include "../api.h"
#include "../core/base.h"
#include "machine.h"
#include "pool.h"

namespace hsg::cpu {

template <class F, class = void>
struct HasRun : std::false_type {};
template <class F>
struct HasRun<F, std::void_t<decltype(std::declval<const F&>().template run<1>(0, 0, 0))>> : std::true_type {};

class Executor {
public:
    explicit Executor(const hsgk_context& context) : pool_(context.threads ? context.threads : available_cores()) {}

    template <class T>
    std::shared_ptr<T> allocate(int64_t count) {
        return {static_cast<T*>(allocate_bytes(count * sizeof(T))), [](T* memory) { std::free(memory); }};
    }
    template <class T>
    void upload(T* to, const T* from, size_t count) {
        std::memcpy(to, from, count * sizeof(T));
    }
    template <class T>
    void download(T* to, const T* from, size_t count) {
        std::memcpy(to, from, count * sizeof(T));
    }
    void wait() {}

    template <class F>
    void for_each(Extent size, const F& functor) {
        const Pieces pieces(size);
        run(pieces, [&](int piece, int) {
            const F f = functor;  // a local copy, which no store can alias
            pieces.rows(piece, [&](int begin, int end, int y, int z) {
                if constexpr (HasRun<F>::value) {
                    for (int x = begin; x < end && end - begin >= kLanes; x += kLanes)
                        f.template run<kLanes>(smaller(x, end - kLanes), y, z);
                    for (int x = begin; x < end && end - begin < kLanes; ++x) f(x, y, z);
                } else {
                    HSG_INDEPENDENT
                    for (int x = begin; x < end; ++x) f(x, y, z);
                }
            });
        });
    }

    template <int N, class F>
    std::array<double, N> sum(Extent size, const F& functor) {
        const Pieces pieces(size);
        std::vector<std::array<double, N>> parts(pieces.count);
        run(pieces, [&](int piece, int) {
            const F f = functor;
            float columns[N][kRun] = {};
            pieces.runs(piece, [&](int begin, int count, int y, int z) {
                auto add = [&](int i, const Terms<N>& terms) {
                    HSG_UNROLL
                    for (int n = 0; n < N; ++n) columns[n][i] += terms.v[n];
                };
                int done = 0;
                if constexpr (HasRun<F>::value) {
                    for (; done + kLanes <= count; done += kLanes)
                        add(done, f.template run<kLanes>(begin + done, y, z));
                    for (; done + 8 <= count; done += 8) add(done, f.template run<8>(begin + done, y, z));
                }
                HSG_INDEPENDENT
                for (int i = done; i < count; ++i) add(i, f(begin + i, y, z));
            });
            for (int n = 0; n < N; ++n)
                for (int i = 0; i < pieces.width && i < kRun; ++i) parts[piece][n] += columns[n][i];
        });
        std::array<double, N> total{};
        for (const auto& part : parts)
            for (int n = 0; n < N; ++n) total[n] += part[n];
        return total;
    }

    template <class F>
    std::vector<int64_t> histogram(Extent size, int bins, const F& functor) {
        const Pieces pieces(size);
        std::vector<int32_t> parts(size_t(pool_.threads()) * bins);
        run(pieces, [&](int piece, int worker) {
            const F f = functor;
            int32_t* counts = parts.data() + size_t(worker) * bins;
            pieces.runs(piece, [&](int begin, int count, int y, int z) {
                int found[kRun], differs = 0;
                HSG_INDEPENDENT
                for (int i = 0; i < count; ++i) found[i] = f(begin + i, y, z);
                for (int i = 0; i < count; ++i) differs |= found[i] ^ found[0];
                if (differs) {
                    for (int i = 0; i < count; ++i)
                        if (found[i] >= 0) ++counts[found[i]];
                } else if (found[0] >= 0) {
                    counts[found[0]] += count;  // a row of background
                }
            });
        });
        std::vector<int64_t> total(bins);
        for (size_t start = 0; start < parts.size(); start += bins)
            for (int bin = 0; bin < bins; ++bin) total[bin] += parts[start + bin];
        return total;
    }

private:
    static constexpr int kRun = 256, kLanes = 32;

    // A volume is cut into groups of whole rows. A list (one row) has costly items, and is cut into short stretches.
    struct Pieces {
        Extent size;
        bool list;
        int width, height, count;

        explicit Pieces(Extent whole) : size(whole), list(whole.y == 1 && whole.z == 1) {
            width = list ? 32 : size.x, height = larger(16384 / larger(size.x, 1), 1);
            count = list ? (size.x + width - 1) / width : (size.y * size.z + height - 1) / height;
        }
        template <class F>
        void rows(int piece, F visit) const {
            const int begin = list ? piece * width : 0, first = list ? 0 : piece * height;
            const int end = smaller(begin + width, size.x), last = smaller(first + height, size.y * size.z);
            for (int row = first, y = first % size.y, z = first / size.y; row < last; ++row) {
                visit(begin, end, y, z);
                if (++y == size.y) y = 0, ++z;
            }
        }
        template <class F>
        void runs(int piece, F visit) const {
            rows(piece, [&](int begin, int end, int y, int z) {
                for (; begin < end; begin += kRun) visit(begin, smaller(end - begin, kRun), y, z);
            });
        }
    };

    template <class F>
    void run(const Pieces& pieces, const F& task) {
        pool_.run(pieces.count, [&](int piece, int worker) { run_up_to_avx2(isa_, [&] { task(piece, worker); }); });
    }

    Pool pool_;
    Isa isa_ = best_isa();
};

}  // namespace hsg::cpu
