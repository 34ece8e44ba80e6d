// A CPU's packs of eight are the compiler's own vectors: they have the operators of Lanes, and are sure to stay vectors.
// Include this before the operators, which can't find these overloads by their arguments.
#pragma once

#include "pack.h"

#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wpsabi"  // they are passed only to inlined functions
#endif

namespace hsg::ops {

using Floats = float __attribute__((vector_size(32)));
using Ints = int __attribute__((vector_size(32)));

template <>
struct PackOf<float, 8> {
    using Type = Floats;
};
template <>
struct PackOf<int, 8> {
    using Type = Ints;
};

template <class V>
HSG_HD V select(const Ints& mask, const V& a, const V& b) { return mask ? a : b; }
HSG_HD Floats widened(const Floats& pack) { return pack; }
HSG_HD void narrow(Floats& target, const Floats& values) { target = values; }

}  // namespace hsg::ops
