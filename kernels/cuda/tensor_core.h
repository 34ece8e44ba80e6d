// One warp's 16 x 8 x 16 matrix product in FP16 with FP32 sums, as PTX's mma.m16n8k16 defines it.
//
// The left operand lies in shared memory as packs of 8 halves: row r is the packs low[o] and high[o], with
// o = r % 8 + r / 8 * row_stride. Lane l holds column l / 4 of the right operand, at k = 2 (l % 4) + {0, 1, 8, 9}, and
// the sums of rows l / 4 + {0, 8} at columns 2 (l % 4) + {0, 1}. A host compiler gets the same product in plain C++.
#pragma once

#include "operators.h"

namespace hsg::ops {

#if defined(__CUDACC__)

struct LeftOperand {
    uint32_t words[4];
};

__device__ __forceinline__ LeftOperand load_left_operand(const Halves<8>* low, const Halves<8>* high, int row_stride, int lane) {
    const Halves<8>* row = (lane < 16 ? low : high) + lane % 8 + lane / 8 % 2 * row_stride;
    LeftOperand left;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(left.words[0]), "=r"(left.words[1]), "=r"(left.words[2]), "=r"(left.words[3])
                 : "r"(uint32_t(__cvta_generic_to_shared(row))));
    return left;
}

// `right` points to the 32 lanes' parts of the right operand.
__device__ __forceinline__ void multiply_accumulate(float (&sums)[4], const LeftOperand& left, const Halves<4>* right, int lane) {
    const uint2 column = __ldg(reinterpret_cast<const uint2*>(right + lane));
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]), "r"(column.x), "r"(column.y));
#else
    HSG_UNROLL
    for (int half = 0; half < 2; ++half)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left.words[2 * half]), "r"(left.words[2 * half + 1]), "r"(half ? column.y : column.x));
#endif
}

#else

// The two rows that one lane's sums need.
struct LeftOperand {
    Lanes<float, 8> rows[2][2];
};

inline LeftOperand load_left_operand(const Halves<8>* low, const Halves<8>* high, int row_stride, int lane) {
    const int first = lane / 4, second = first + row_stride;
    return {{{widened(low[first]), widened(high[first])}, {widened(low[second]), widened(high[second])}}};
}

inline void multiply_accumulate(float (&sums)[4], const LeftOperand& left, const Halves<4>* right, int lane) {
    for (int column = 0; column < 2; ++column)
        for (int quad = 0; quad < 4; ++quad) {
            const Lanes<float, 4> values = widened(right[(lane % 4 * 2 + column) * 4 + quad]);
            for (int row = 0; row < 2; ++row)
                for (int i = 0; i < 4; ++i) sums[2 * row + column] += left.rows[row][i / 2][2 * quad + i % 2] * values[i];
        }
}

#endif

}  // namespace hsg::ops
