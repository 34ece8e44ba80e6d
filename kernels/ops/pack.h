// Packs: neighbouring elements that move, and are worked on, as one vector.
#pragma once

#include "../core/base.h"

namespace hsg::ops {

template <class T, int W>
struct alignas(sizeof(T) * W) Lanes {
    T v[W];
    HSG_HD T& operator[](int i) { return v[i]; }
    HSG_HD const T& operator[](int i) const { return v[i]; }
};

template <class T, int W, class F>
HSG_HD Lanes<T, W> each_lane(F value) {
    Lanes<T, W> result;
    HSG_UNROLL
    for (int i = 0; i < W; ++i) result[i] = value(i);
    return result;
}

#define HSG_LANEWISE(op, Result)                                                          \
    template <class T, int W>                                                             \
    HSG_HD Lanes<Result, W> operator op(const Lanes<T, W>& a, const Lanes<T, W>& b) {     \
        return each_lane<Result, W>([&](int i) { return a[i] op b[i]; });                 \
    }                                                                                     \
    template <class T, int W>                                                             \
    HSG_HD Lanes<Result, W> operator op(const Lanes<T, W>& a, T b) {                      \
        return each_lane<Result, W>([&](int i) { return a[i] op b; });                    \
    }
HSG_LANEWISE(+, T)
HSG_LANEWISE(-, T)
HSG_LANEWISE(*, T)
HSG_LANEWISE(|, T)
HSG_LANEWISE(<, int)
HSG_LANEWISE(!=, int)
#undef HSG_LANEWISE

template <class T, int W>
HSG_HD Lanes<T, W> select(const Lanes<int, W>& mask, const Lanes<T, W>& a, const Lanes<T, W>& b) {
    return each_lane<T, W>([&](int i) { return mask[i] ? a[i] : b[i]; });
}

template <class T, int W>
HSG_HD Lanes<float, W> widened(const Lanes<T, W>& pack) {
    return each_lane<float, W>([&](int i) { return float(pack[i]); });
}

template <class T, int W>
HSG_HD void narrow(Lanes<T, W>& target, const Lanes<float, W>& values) {
    target = each_lane<T, W>([&](int i) { return T(values[i]); });
}

// Each device has better types than Lanes for some packs.
template <class T, int W>
struct PackOf {
    using Type = Lanes<T, W>;
};

template <class T, int W>
using Pack = typename PackOf<T, W>::Type;

}  // namespace hsg::ops
