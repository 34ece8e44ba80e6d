// A tile of 4x4x4 outputs takes 6x6x6 products for each pair of channels. A strip of tiles along z is transformed an
// axis at a time, depth first, so that what lies between the passes stays in the core's own cache.

// clang-format off
#include "vectors.h"
// clang-format on

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "convolution.h"
#include "pool.h"
#include "winograd.h"

HSG_INLINE_ALL_BEGIN
namespace hsg::cpu {
namespace {

constexpr int kTiles = 14;  // in a strip: their sums, a weight and an input fill AVX2's sixteen registers
constexpr int kStrip = 4 * kTiles;
constexpr int kLine = 16;  // floats in a cache line

// What a tile reads along one axis: six voxels, or the four coarse ones that they are interpolated from.
template <bool Coarse>
struct Window {
    static constexpr int kReads = Coarse ? 4 : 6, kStep = Coarse ? 2 : 4;
    int first, stored;  // the first voxel read, which may be -1, and how many the source has
    int begin, end;     // which of the six aren't padding

    HSG_HD Window(int tile, int size)
        : first(kStep * tile - 1), stored(Coarse ? size / 2 : size), begin(tile == 0), end(size - 4 * tile + 1) {}

    HSG_HD int clamped(int n) const { return std::clamp(first + n, 0, stored - 1); }

    template <class V>
    HSG_HD void transform(const V (&read)[kReads], float* to, size_t step) const {
        V inputs[6], points[6];
        HSG_UNROLL
        for (int n = 0; n < 6; ++n) {
            if constexpr (Coarse) inputs[n] = read[n / 2] + (n % 2 ? 0.75f : 0.25f) * (read[n / 2 + 1] - read[n / 2]);
            else inputs[n] = read[n];
        }
        if (__builtin_expect(begin > 0 || end < 6, 0)) {
            HSG_UNROLL
            for (int n = 0; n < 6; ++n)
                if (n < begin || n >= end) inputs[n] = V{};
        }
        winograd::from_inputs(inputs, points);
        store(to, step, points);
    }
};

// Asks for memory a few cache lines at a time, so that it arrives while the sums are being done.
class alignas(64) Prefetcher {
public:
    Prefetcher(size_t most_lines, size_t parts) : lines_(most_lines), parts_(parts) {}
    void clear() { count_ = next_ = 0; }
    void want(const float* begin, size_t floats) {
        for (size_t n = 0; n < floats && count_ < lines_.size(); n += kLine) lines_[count_++] = begin + n;
        pace_ = count_ / parts_ + 1;
    }
    void fetch_a_part() {
        const size_t end = std::min(count_, next_ + pace_);
        for (size_t n = next_; n < end; ++n) __builtin_prefetch(lines_[n], 0, 2);
        next_ = end;
    }

private:
    std::vector<const float*> lines_;
    size_t parts_, pace_ = 0, count_ = 0, next_ = 0;
};

// Up to kTiles tiles along z, from the tile at (x, y, z), with the scratch memory of the thread that works on them.
struct Strip {
    int x, y, z, tiles;
    float* room;
};

// The rows along z that a strip reads from one source.
template <bool Coarse>
struct Rows {
    using W = Window<Coarse>;
    const Features& source;
    W x, y, z;
    int span, begin, end;  // how many voxels a row has from z.first on, and which of them exist

    Rows(const Features& features, const Strip& strip, const int size[3])
        : source(features),
          x(strip.x, size[0]),
          y(strip.y, size[1]),
          z(strip.z, size[2]),
          span(W::kStep * strip.tiles + 2),
          begin(z.clamped(0)),
          end(z.clamped(span - 1) + 1) {}

    int floats() const { return (end - begin) * source.channels; }
    const float* at(int i, int j) const {
        return source.data + ((size_t(x.clamped(i)) * y.stored + y.clamped(j)) * z.stored + begin) * source.channels;
    }
};

// V is a vector of L floats. Along x and y it runs over z and the channels alike, and from there on over channels.
template <class V>
class Strips {
    static constexpr int L = sizeof(V) / sizeof(float);

public:
    Strips(const Convolution& convolution, int threads) : c_(convolution), vectors_(ceil_div(c_.outputs, L)) {
        const int workers = std::min(threads, tasks());
        const auto reserve = [&](size_t floats) {
            return std::exchange(room_, room_ + ceil_div(floats, kLine) * kLine);
        };
        for (const Features& features : c_.sources) {
            const int reads = features.coarse ? 4 : 6, voxels = (features.coarse ? kStrip / 2 : kStrip) + 2;
            // An odd number of cache lines, so that the rows don't compete for a set; and a spare vector.
            const size_t row = size_t(ceil_div(voxels * features.channels + L, kLine) | 1) * kLine;
            Source source{features, row, reserve(6 * reads * row), reserve(6 * row), int(groups_.size()), {}};
            for (int c = 0; c < features.channels; c += L)
                groups_.push_back(source.is_single() ? 0 : std::min(L, features.channels - c));
            for (size_t i = 0; features.norm && i < 2 * row; ++i)
                source.norm.push_back(features.norm[i / row * features.channels + i % row % features.channels]);
            inputs_ += features.channels;
            sources_.push_back(std::move(source));
        }
        line_ = size_t(vectors_) * kStrip * L + kLine;
        points_ = reserve(6 * groups_.size() * kTiles * L), products_ = reserve(6 * kTiles * L);
        lines_ = reserve(6 * line_), planes_ = reserve(6 * 4 * line_);
        const size_t weights = size_t(216) * inputs_ * vectors_ * L;
        memory_.reset(static_cast<float*>(allocate_bytes((workers * room_ + weights) * sizeof(float))));
        std::fill_n(memory_.get(), workers * room_, 0.f);  // lanes and tiles that go unused still hold numbers
        weights_ = memory_.get() + workers * room_;
        prefetchers_.assign(workers, Prefetcher(room_ / kLine, 216 * vectors_));  // the room holds all that is read
        moments_.resize(size_t(tasks()) * c_.outputs);
    }

    int workers() const { return int(prefetchers_.size()); }
    int filters() const { return vectors_ * inputs_; }
    int tasks() const { return ceil_div(strips(), strips_a_task()); }

    // From one input channel to one vector of outputs.
    void transform_filter(int index) const {
        const int vector = index / inputs_, input = index % inputs_;
        V taps[27] = {}, along_z[9][6], along_y[3][6][6], points[6];
        for (int o = vector * L; o < std::min(c_.outputs, (vector + 1) * L); ++o)
            for (int n = 0; n < 27; ++n) taps[n][o % L] = c_.weights[(size_t(o) * inputs_ + input) * 27 + n];
        for (int n = 0; n < 9; ++n) winograd::from_taps({taps[3 * n], taps[3 * n + 1], taps[3 * n + 2]}, along_z[n]);
        for (int k = 0; k < 6; ++k) {
            for (int x = 0; x < 3; ++x)
                winograd::from_taps({along_z[3 * x][k], along_z[3 * x + 1][k], along_z[3 * x + 2][k]}, along_y[x][k]);
            for (int j = 0; j < 6; ++j) {
                winograd::from_taps({along_y[0][k][j], along_y[1][k][j], along_y[2][k][j]}, points);
                for (int i = 0; i < 6; ++i) store(weights(i, j, vector, k) + input * L, points[i]);
            }
        }
    }

    void run_task(int task, int worker) {
        Prefetcher& prefetcher = prefetchers_[worker];
        const int end = std::min((task + 1) * strips_a_task(), strips());
        for (int index = task * strips_a_task(); index < end; ++index) {
            const Strip strip = strip_at(index, worker);
            prefetcher.clear();
            want_outputs(strip, prefetcher);
            if (index + 1 < end) want_inputs(strip_at(index + 1, worker), prefetcher);
            run(strip, prefetcher, &moments_[size_t(task) * c_.outputs]);
        }
    }

    std::vector<Moments> moments() const {
        std::vector<Moments> total(c_.outputs);
        for (size_t n = 0; n < moments_.size(); ++n)
            total[n % c_.outputs].sum += moments_[n].sum, total[n % c_.outputs].squares += moments_[n].squares;
        return total;
    }

private:
    struct Source : Features {
        size_t row, after_x, after_y;  // a row's length, and where the rows lie in a strip's room
        int group;
        std::vector<float> norm;  // a row of gains and a row of offsets

        // One channel would leave a vector nearly empty, so it is transformed at every voxel of a row instead.
        bool is_single() const { return channels == 1 && !coarse; }
    };

    int tiles(int axis) const { return ceil_div(c_.size[axis], 4); }
    int strips() const { return tiles(0) * tiles(1) * ceil_div(tiles(2), kTiles); }
    int strips_a_task() const { return std::clamp(strips() / 128, 1, 32); }

    Strip strip_at(int index, int worker) const {
        const int along = ceil_div(tiles(2), kTiles), column = index / along, z = index % along * kTiles;
        return {column / tiles(1), column % tiles(1), z, std::min(kTiles, tiles(2) - z),
                memory_.get() + worker * room_};
    }

    float* weights(int i, int j, int vector, int k) const {
        return weights_ + (size_t((6 * i + j) * vectors_ + vector) * 6 + k) * inputs_ * L;
    }

    // How many outputs the strip has along an axis, and where they go.
    int extent(const Strip& strip, int axis) const {
        return std::min(axis == 2 ? kStrip : 4, c_.size[axis] - 4 * (axis == 0   ? strip.x
                                                                     : axis == 1 ? strip.y
                                                                                 : strip.z));
    }
    float* output(const Strip& strip, int x, int y, int channel) const {
        const size_t voxel = (size_t(4 * strip.x + x) * c_.size[1] + 4 * strip.y + y) * c_.size[2] + 4 * strip.z;
        const size_t voxels = size_t(c_.size[0]) * c_.size[1] * c_.size[2];
        return c_.out + (c_.channels_last ? voxel * c_.outputs + channel : channel * voxels + voxel);
    }

    template <class F>
    void each_source(const Strip& strip, F visit) const {
        for (const Source& source : sources_) {
            if (source.coarse) visit(source, Rows<true>(source, strip, c_.size));
            else visit(source, Rows<false>(source, strip, c_.size));
        }
    }

    void want_inputs(const Strip& strip, Prefetcher& prefetcher) const {
        each_source(strip, [&](const Source&, const auto& rows) {
            for (int j = 0; j < rows.y.kReads; ++j)
                for (int i = 0; i < rows.x.kReads; ++i) prefetcher.want(rows.at(i, j), rows.floats());
        });
    }

    void want_outputs(const Strip& strip, Prefetcher& prefetcher) const {
        const int together = c_.channels_last ? c_.outputs : 1;
        for (int y = 0; y < extent(strip, 1); ++y)
            for (int x = 0; x < extent(strip, 0); ++x)
                for (int o = 0; o < c_.outputs; o += together)
                    prefetcher.want(output(strip, x, y, o), extent(strip, 2) * together);
    }

    void run(const Strip& strip, Prefetcher& prefetcher, Moments* moments) const {
        float *products = strip.room + products_, *lines = strip.room + lines_, *planes = strip.room + planes_;
        each_source(strip, [&](const Source& source, const auto& rows) { along_x(source, rows, strip); });
        for (int i = 0; i < 6; ++i) {
            each_source(strip, [&](const Source& source, const auto& rows) { along_y(source, rows, strip, i); });
            for (int j = 0; j < 6; ++j) {
                each_source(strip, [&](const Source& source, const auto& rows) { along_z(source, rows, strip, j); });
                for (int vector = 0; vector < vectors_; ++vector) {
                    for (int k = 0; k < 6; ++k) {
                        prefetcher.fetch_a_part();
                        multiply(strip, weights(i, j, vector, k), k);
                    }
                    back(products, kTiles * L, kTiles, lines + j * line_ + vector * kStrip * L, L, 4 * L);
                }
            }
            back(lines, line_, vectors_ * kStrip, planes + 4 * i * line_, line_, L);
        }
        for (int y = 0; y < extent(strip, 1); ++y)
            for (int vector = vectors_ - 1; vector >= 0; --vector) write(strip, y, vector, moments);
    }

    template <bool Coarse>
    void along_x(const Source& source, const Rows<Coarse>& rows, const Strip& strip) const {
        constexpr int kReads = Window<Coarse>::kReads;
        const Window<Coarse> x = rows.x;
        const int channels = source.channels, count = rows.floats();
        const int before = (rows.begin - rows.z.first) * channels, after = rows.span * channels - before - count;
        const size_t row = source.row, step = kReads * row;
        const float* norm = source.norm.empty() ? nullptr : source.norm.data();
        for (int j = 0; j < kReads; ++j) {
            const float* from[kReads];
            for (int i = 0; i < kReads; ++i) from[i] = rows.at(i, j);
            float* to = strip.room + source.after_x + j * row + before;
            const auto transform = [&](const auto& like, int at) {
                using T = std::decay_t<decltype(like)>;
                T read[kReads];
                HSG_UNROLL
                for (int i = 0; i < kReads; ++i) {
                    read[i] = load<T>(from[i] + at);
                    if (norm) read[i] = read[i] * load<T>(norm + at) + load<T>(norm + row + at);
                }
                x.transform(read, to + at, step);
            };
            for (int at = 0; at < count && count >= L; at += L) transform(V{}, std::min(at, count - L));
            for (int at = 0; at < count && count < L; ++at) transform(0.f, at);
            // Past the row's ends, a convolution reads zeros and upsampling repeats the border.
            for (int i = 0; i < 6 && before + after > 0; ++i, to += step) {
                for (int n = -before; n < 0; ++n) to[n] = Coarse ? to[n + channels] : 0;
                for (int n = count; n < count + after; ++n) to[n] = Coarse ? to[n - channels] : 0;
            }
        }
    }

    template <bool Coarse>
    void along_y(const Source& source, const Rows<Coarse>& rows, const Strip& strip, int i) const {
        const Window<Coarse> y = rows.y;
        const size_t row = source.row;
        const float* from = strip.room + source.after_x + i * y.kReads * row;
        float* to = strip.room + source.after_y;
        for (int at = 0, count = rows.span * source.channels; at < count; at += L) {
            V read[y.kReads];
            load(from + at, row, read);
            y.transform(read, to + at, row);
        }
    }

    template <bool Coarse>
    void along_z(const Source& source, const Rows<Coarse>&, const Strip& strip, int j) const {
        using W = Window<Coarse>;
        const int channels = source.channels, size = c_.size[2], first = strip.z;
        const int count = source.is_single() ? ceil_div(4 * strip.tiles, L) : strip.tiles;
        const size_t step = groups_.size() * kTiles * L, pitch = source.is_single() ? L : W::kStep * channels;
        const float* from = strip.room + source.after_y + j * source.row;
        float* to = strip.room + points_ + source.group * kTiles * L;
        for (int c = 0; c < channels; c += L, to += kTiles * L)
            for (int t = 0; t < count; ++t) {
                V read[W::kReads];
                load(from + t * pitch + c, channels, read);
                // along_x has already padded a fine row, so each of its tiles is like one in the middle.
                (Coarse ? W(first + t, size) : W(1, 12)).transform(read, to + t * L, step);
            }
    }

    // Sums over the input channels, at one of the 216 points of each tile.
    void multiply(const Strip& strip, const float* weights, int k) const {
        const float* group = strip.room + points_ + k * groups_.size() * kTiles * L;
        V sums[kTiles] = {};
        const auto add = [&](const float* inputs, int pitch) {
            const V weight = load<V>(weights);
            HSG_UNROLL
            for (int t = 0; t < kTiles; ++t) sums[t] += weight * inputs[t * pitch];
            weights += L;
        };
        for (const int channels : groups_) {
            if (channels == 0) add(group, 4);
            for (int c = 0; c < channels; ++c) add(group + c, L);
            group += kTiles * L;
        }
        store(strip.room + products_ + k * kTiles * L, L, sums);
    }

    // Six points to four outputs, for `count` vectors whose results start `pitch` apart.
    static void back(const float* from, size_t from_step, int count, float* to, size_t to_step, int pitch) {
        for (int n = 0; n < count; ++n) {
            V points[6], outputs[4];
            load(from + n * L, from_step, points);
            winograd::to_outputs(points, outputs);
            store(to + n * pitch, to_step, outputs);
        }
    }

    // The last pass, back along x, for one row of the strip. A vector that isn't full is stored whole while it ends
    // inside the row: what it spills over is written later. The rest goes by way of the room.
    void write(const Strip& strip, int y, int vector, Moments* moments) const {
        const int first = vector * L, lanes = std::min(L, c_.outputs - first), planes = extent(strip, 0);
        const int count = extent(strip, 2), whole = c_.channels_last ? count - ceil_div(L - lanes, c_.outputs) : 0;
        const size_t step = 4 * line_, voxel = c_.channels_last ? c_.outputs : 1,
                     plane = voxel * c_.size[1] * c_.size[2];
        float *from = strip.room + planes_ + y * line_ + vector * kStrip * L, *to = output(strip, 0, y, first);
        const float slope = c_.slope;
        const bool measured = c_.measured;
        V bias{}, pivot{}, sum{}, squares{};  // sums about the first value, or a large mean would drown the variance
        for (int o = 0; c_.bias && o < lanes; ++o) bias[o] = c_.bias[first + o];
        for (int z = 0; z < count; ++z) {
            V points[6], outputs[4];
            load(from + z * L, step, points);
            winograd::to_outputs(points, outputs);
            V some{}, some_squares{};
            HSG_UNROLL
            for (int x = 0; x < 4; ++x) {
                if (x >= planes) break;
                V value = outputs[x] + bias;
                value = value < 0.f ? slope * value : value;
                store(z < whole ? to + x * plane + z * voxel : from + x * step + z * L, value);
                if (!measured) continue;
                if (x == 0 && z == 0) pivot = value;
                some += value - pivot, some_squares += (value - pivot) * (value - pivot);
            }
            sum += some, squares += some_squares;
        }
        for (int x = 0; whole < count && x < planes; ++x)
            for (int o = 0; o < lanes; ++o) {
                float* row = output(strip, x, y, first + o);
                for (int z = std::max(whole, 0); z < count; ++z) row[z * voxel] = from[x * step + z * L + o];
            }
        for (int o = 0; measured && o < lanes; ++o) {
            const double total = sum[o] + double(pivot[o]) * count * planes;
            moments[first + o].sum += total, moments[first + o].squares += squares[o] + pivot[o] * (total + sum[o]);
        }
    }

    const Convolution c_;
    int vectors_, inputs_ = 0;
    std::vector<Source> sources_;
    std::vector<int> groups_;  // how many channels each vector of inputs holds; 0 for a single one
    size_t room_ = 0, line_, points_, products_, lines_, planes_;
    std::unique_ptr<float, void (*)(void*)> memory_{nullptr, std::free};
    float* weights_;
    std::vector<Prefetcher> prefetchers_;  // by worker
    std::vector<Moments> moments_;         // by task
};

}  // namespace

std::vector<Moments> convolve(const Convolution& convolution, int threads) {
    return with_widest([&](auto isa) {
        Strips<typename decltype(isa)::Vector> strips(convolution, threads);
        Pool pool(strips.workers());
        pool.run(strips.filters(), [&](int index, int) { isa.run([&] { strips.transform_filter(index); }); });
        pool.run(strips.tasks(), [&](int index, int worker) { isa.run([&] { strips.run_task(index, worker); }); });
        return strips.moments();
    });
}

}  // namespace hsg::cpu
HSG_INLINE_ALL_END
