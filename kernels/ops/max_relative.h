// Algorithm 1 without its rolls: max over m of (x - roll(x, m k)) is x less the least of its neighbours.
//
// An axis with few rolls is read directly. Any other is first scanned into a table, so the time is linear for every k.
#pragma once

#include <algorithm>

#include "tensor.h"

namespace hsg::ops {

constexpr int kDirectRolls = 8;

struct Axis {
    int n, k, rolls;

    static Axis of(int64_t n, int64_t k) {
        k = std::min(k, n);
        return {int(n), int(k), int((n + k - 1) / k)};
    }
    HSG_HD bool tabled() const { return rolls > kDirectRolls; }
    // Where k divides n, every k-th voxel has the same neighbours and they share one entry.
    HSG_HD bool periodic() const { return rolls * k == n; }
    HSG_HD int entries() const { return periodic() ? k : n; }
};

// A NaN wins, as it does in the literal algorithm.
template <class P>
HSG_HD P lesser(const P& a, const P& b) { return select((b < a) | (b != b), b, a); }

// Values with their offsets in the channel, which the backward pass needs. Of equals, the first seen stays.
template <int W>
struct Located {
    Pack<float, W> value;
    Pack<int, W> offset;
};

template <int W>
HSG_HD Located<W> lesser(const Located<W>& a, const Located<W>& b) {
    const Pack<int, W> less = b.value < a.value;
    return {select(less, b.value, a.value), select(less, b.offset, a.offset)};
}

// Finds the least neighbour of each pack P, as an Item: the pack itself, or its Located form.
template <class P, class Item>
struct Neighbours {
    View<const P> x;
    Axis axes[3];
    View<Item> tables[3];

    HSG_HD static Item read(const P* channel, int offset) {
        if constexpr (std::is_same_v<P, Item>) return channel[offset];
        else return {channel[offset], decltype(Item::offset){} + offset};
    }

    // Fills the table's entries first, first + k, ... along axis A, where first = start.p[A] < k.
    // The neighbours of i are i, i - k, ... down to the front, and i + r, i + r + k, ... up to the back.
    template <int A>
    HSG_HD void scan(const Index& start) const {
        const Axis axis = axes[A];
        const P* channel = x.channel(start.n, start.c);
        Item* table = &tables[A][start];
        const int origin = x.offset(start.p), step = axis.k * x.stride[A], entry = axis.k * tables[A].stride[A];
        const int count = (axis.n - start.p[A] + axis.k - 1) / axis.k;
        Item least = read(channel, origin);
        if (axis.periodic()) {
            for (int m = 1; m < count; ++m) least = lesser(least, read(channel, origin + m * step));
            table[0] = least;
            return;
        }
        for (int m = 0; m < count; ++m) table[m * entry] = least = lesser(least, read(channel, origin + m * step));
        const int r = axis.n % axis.k, last = (axis.n - 1 - r - start.p[A]) / axis.k;
        const int shifted = origin + r * x.stride[A];
        least = read(channel, shifted + last * step);
        for (int m = last; m >= 0; --m) {
            least = lesser(least, read(channel, shifted + m * step));
            table[m * entry] = lesser(table[m * entry], least);
        }
    }

    HSG_HD Item least(const Index& at) const {
        const P* channel = x.channel(at.n, at.c);
        const int own = x.offset(at.p);
        Item found = read(channel, own);
        HSG_UNROLL
        for (int a = 0; a < 3; ++a) {
            const Axis axis = axes[a];
            if (axis.tabled()) {
                Index entry = at;
                if (axis.periodic()) entry.p[a] %= axis.k;
                found = lesser(found, tables[a][entry]);
            } else {
                for (int m = 1; m < axis.rolls; ++m) {
                    const int back = m * axis.k, shift = back > at.p[a] ? axis.n - back : -back;
                    found = lesser(found, read(channel, own + shift * x.stride[a]));
                }
            }
        }
        return found;
    }
};

template <class T, int W>
struct MaxRelative {
    using P = Pack<T, W>;
    Neighbours<P, P> neighbours;
    View<P> out;

    HSG_HD void operator()(const Index& at) const {
        const P own = neighbours.x[at];
        const P relative = own - neighbours.least(at);
        P* target = &out[at];
        target[0] = own;
        target[neighbours.x.channels * out.channel_stride] = relative;
    }
};

// Add(target, value) accumulates a number or a pack: atomically, wherever two threads can meet.
template <int W, class Add>
struct MaxRelativeBackward {
    using P = Pack<float, W>;
    Neighbours<P, Located<W>> neighbours;
    View<const P> gradient;
    P* to_x;

    HSG_HD void operator()(const Index& at) const {
        const View<const P>& x = neighbours.x;
        const Located<W> least = neighbours.least(at);
        const P* source = &gradient[at];
        const P own = source[0], relative = source[x.channels * gradient.channel_stride];
        P* channel = to_x + (x.channel(at.n, at.c) - x.data);
        Add{}(channel + x.offset(at.p), own + relative);
        HSG_UNROLL
        for (int i = 0; i < W; ++i) Add{}(reinterpret_cast<float*>(channel + least.offset[i]) + i, -relative[i]);
    }
};

inline int64_t table_bytes(const hsgk_tensor& x, int64_t k, int a, int bytes_per_element) {
    const Axis axis = Axis::of(x.shape[2 + a], k);
    const int64_t lines = x.shape[0] * x.shape[1] * x.shape[2] * x.shape[3] * x.shape[4] / axis.n;
    return axis.tabled() ? (lines * axis.entries() * bytes_per_element + 63) / 64 * 64 : 0;
}

inline int64_t workspace_bytes(const hsgk_tensor& x, int64_t k, bool backward) {
    if (k < 1 || *std::min_element(x.shape, x.shape + 5) < 1) return 0;  // the call itself says what is wrong
    const int bytes = backward ? sizeof(Located<1>) : x.precision == HSGK_FP16 ? 2 : 4;
    return table_bytes(x, k, 0, bytes) + table_bytes(x, k, 1, bytes) + table_bytes(x, k, 2, bytes);
}

// The checked arguments of either pass. `joined` is the output or its gradient, and `to_x` is null going forward.
struct MaxRelativeCall {
    const hsgk_tensor &x, &joined, *to_x;
    int64_t k;
    void* workspace;

    MaxRelativeCall(const hsgk_tensor* input, int64_t stride, const hsgk_tensor* both, const hsgk_tensor* result, void* scratch)
        : x(checked(input, "x")), joined(checked(both, "out")), to_x(result), k(stride), workspace(scratch) {
        require(k >= 1, "k", "k is less than 1");
        require(has_shape(joined, 2 * x.shape[1], x) && joined.precision == x.precision, "out",
                "the output must be like the input, with twice its channels");
        require(!to_x || (same_layout(*to_x, x) && x.precision == HSGK_FP32), "to_x", "the gradient must be FP32 and like x");
        require(!workspace_bytes(x, k, to_x) || (workspace && reinterpret_cast<uintptr_t>(workspace) % 64 == 0),
                "workspace", "the workspace is missing or not aligned to 64 bytes");
    }

    int packed_axis() const { return x.shape[1] > 1 && x.strides[1] == 1 ? kChannelAxis : kLastAxis; }
    // Packs along the last axis work if rolls move whole packs.
    bool fits(int width) const {
        const bool whole = packed_axis() == kChannelAxis || std::min(k, x.shape[4]) % width == 0;
        return whole && packs({&x, &joined, to_x}, packed_axis(), width);
    }

    template <class T, int W, class Item>
    Neighbours<Pack<T, W>, Item> neighbours() const {
        Neighbours<Pack<T, W>, Item> result{view<const Pack<T, W>>(x, packed_axis(), W), {}, {}};
        const bool channels_last = result.x.channels_last();
        char* free = static_cast<char*>(workspace);
        for (int a = 0; a < 3; ++a) {
            const int width = 2 + a == packed_axis() ? W : 1;
            result.axes[a] = Axis::of(result.x.size[a], std::min(k, x.shape[2 + a]) / width);
            View<Item>& table = result.tables[a];
            table.data = reinterpret_cast<Item*>(free), table.batch = result.x.batch, table.channels = result.x.channels;
            int step = channels_last ? table.channels : 1;
            for (int b = 2; b >= 0; --b) {
                table.size[b] = b == a ? result.axes[a].entries() : result.x.size[b];
                table.stride[b] = step, step *= table.size[b];
            }
            table.channel_stride = channels_last ? 1 : step;
            table.batch_stride = channels_last ? step : int64_t(step) * table.channels;
            free += table_bytes(x, k, a, sizeof(Item) / W);
        }
        return result;
    }

    template <class T, int W>
    MaxRelative<T, W> forward() const {
        return {neighbours<T, W, Pack<T, W>>(), view<Pack<T, W>>(joined, packed_axis(), W)};
    }
    template <int W, class Add>
    MaxRelativeBackward<W, Add> backward() const {
        return {neighbours<float, W, Located<W>>(), view<const Pack<float, W>>(joined, packed_axis(), W),
                static_cast<Pack<float, W>*>(to_x->data)};
    }
};

}  // namespace hsg::ops
