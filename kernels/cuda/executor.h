// The CUDA executor, with the interface that ../cpu/executor.h describes. Work is cut up by its size alone and sums are
// added in a fixed order, so every run gives the same answer.
#pragma once

#define HSG_ONE_LANE

#include <algorithm>
#include <array>
#include <vector>

#include "../core/volume.h"
#include "divisor.h"
#include "launch.h"
#include "session.h"

namespace hsg::cuda {

constexpr int kMostThreads = 128, kMostBlocks = 1024, kMostBins = 4096, kShortList = 4096;

// Deals the indices of an extent out to a grid of threads.
struct Deal {
    Divisor width, height;
    uint32_t count;
    int threads;

    // Under kShortList indices, blocks of one warp spread the work over more multiprocessors.
    explicit Deal(Extent size)
        : width(larger(size.x, 1)), height(larger(size.y, 1)), count(uint32_t(size.count())),
          threads(count < kShortList ? 32 : kMostThreads) {
        require(size.count() <= INT32_MAX, "", "the volume has more than 2^31 - 1 voxels");
    }
    unsigned blocks(int per_thread, unsigned most) const { return clamp(blocks_for(count, threads * per_thread), 1u, most); }

    template <class F>
    __device__ void each(F visit) const {
#pragma unroll 1
        for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
            uint32_t z = i;
            const int x = width.split(z), y = height.split(z);
            visit(x, y, int(z));
        }
    }
};

template <class F>
__global__ void __launch_bounds__(kMostThreads, 1) for_each_voxel(const Deal deal, const F functor) {
    deal.each([&](int x, int y, int z) { functor(x, y, z); });
}

template <int N, class F>
__global__ void __launch_bounds__(kMostThreads, 1) sum_by_block(const Deal deal, const F functor, double* parts) {
    __shared__ float sums[N][kMostThreads + 1];  // the odd length puts each row on another bank
    float own[N] = {};
    deal.each([&](int x, int y, int z) {
        const Terms<N> terms = functor(x, y, z);
        for (int n = 0; n < N; ++n) own[n] += terms.v[n];
    });
    for (int n = 0; n < N; ++n) sums[n][threadIdx.x] = own[n];
    __syncthreads();
    if (threadIdx.x >= N) return;
    double total = 0;
    for (unsigned i = 0; i < blockDim.x; ++i) total += sums[threadIdx.x][i];
    parts[blockIdx.x * N + threadIdx.x] = total;
}

template <class F>
__global__ void __launch_bounds__(kMostThreads, 1) count_in_bins(const Deal deal, const F functor, int bins, int* totals) {
    __shared__ int counts[kMostBins];
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) counts[bin] = 0;
    __syncthreads();
    deal.each([&](int x, int y, int z) {
        const int bin = functor(x, y, z);
        if (bin >= 0) atomicAdd(&counts[bin], 1);
    });
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x)
        if (counts[bin]) atomicAdd(&totals[bin], counts[bin]);
}

class Executor : public Session {
public:
    using Session::Session;

    template <class F>
    void for_each(Extent size, const F& functor) {
        const Deal deal(size);
        launch(for_each_voxel<F>, deal.blocks(1, 32 * kMostBlocks), deal.threads, stream(), deal, functor);
    }

    template <int N, class F>
    std::array<double, N> sum(Extent size, const F& functor) {
        static_assert(N <= 32 && kMostBlocks * N * sizeof(double) <= kMailboxBytes, "too many terms");
        const Deal deal(size);
        // A list's items are costly, so each gets a thread, up to the number of partial sums that the host adds quickly.
        const bool is_list = size.y == 1 && size.z == 1;
        const unsigned blocks = is_list ? deal.blocks(1, kMostBlocks / 4) : deal.blocks(8, kMostBlocks);
        double* parts = static_cast<double*>(mailbox());
        launch(sum_by_block<N, F>, blocks, deal.threads, stream(), deal, functor, parts);
        wait();
        std::array<double, N> total{};
        for (unsigned i = 0; i < blocks * N; ++i) total[i % N] += parts[i];
        return total;
    }

    template <class F>
    std::vector<int64_t> histogram(Extent size, int bins, const F& functor) {
        require(bins <= kMostBins, "", "too many bins");
        const Deal deal(size);
        const std::shared_ptr<int> totals = allocate<int>(bins);
        check(cudaMemsetAsync(totals.get(), 0, bins * sizeof(int), stream()));
        launch(count_in_bins<F>, deal.blocks(16, kMostBlocks), deal.threads, stream(), deal, functor, bins, totals.get());
        int* counts = static_cast<int*>(mailbox());
        download(counts, totals.get(), bins);
        return {counts, counts + bins};
    }
};

}  // namespace hsg::cuda
