// Division by a number that is known only at launch. A GPU has no instruction for it, so this multiplies instead
// (Granlund and Montgomery, 1994).
#pragma once

#include "../core/base.h"

namespace hsg::cuda {

class Divisor {
public:
    Divisor(int value = 1) : value_(value), shift_(0) {
        while ((uint64_t(1) << shift_) < value_) ++shift_;
        magic_ = uint32_t((((uint64_t(1) << shift_) - value_) << 32) / value_ + 1);
    }
    HSG_HD int value() const { return int(value_); }

    // Returns number % value, and leaves number / value. Exact below 2^31.
    HSG_HD int split(uint32_t& number) const {
        const uint32_t quotient = (uint32_t(uint64_t(number) * magic_ >> 32) + number) >> shift_;
        const uint32_t remainder = number - quotient * value_;
        number = quotient;
        return int(remainder);
    }

private:
    uint32_t value_, magic_, shift_;
};

}  // namespace hsg::cuda
