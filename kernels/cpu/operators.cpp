// The network's operators on the CPU. Their results don't depend on the number of threads.
#include "../core/entry.h"
#include "../core/sampling.h"
#include "../ops/cpu_pack.h"
#include "../ops/max_relative.h"
#include "../ops/warp.h"
#include "executor.h"

namespace hsg::ops {
namespace {

struct Add {
    template <class T>
    void operator()(T* target, const T& value) const {
        *target = *target + value;
    }
};

// Runs task(i) for i < count. Packs are eight floats, so AVX2 is the widest set that helps.
class Tasks {
public:
    explicit Tasks(const hsgk_context& context) : pool_(context.threads ? context.threads : cpu::available_cores()) {}
    void wait() {}

    template <class F>
    void run(int count, const F& task) {
        pool_.run(count, [&](int index, int) {
            cpu::run_up_to_avx2(isa_, [&] { F{task}(index); });  // a local copy, which no store can alias
        });
    }

private:
    cpu::Pool pool_;
    cpu::Isa isa_ = cpu::best_isa();
};

// One task takes a cache line of a sample's channels, so tasks that scatter never write to the same place.
struct ChannelGroups {
    int batch, channels, width, count;

    template <class P>
    explicit ChannelGroups(const View<P>& like)
        : batch(like.batch),
          channels(like.channels),
          width(like.channels_last() ? 64 / sizeof(P) : 1),
          count((channels + width - 1) / width) {}
    int tasks() const { return batch * count; }
    int sample(int task) const { return task / count; }
    int first(int task) const { return task % count * width; }
    int end(int task) const { return smaller(first(task) + width, channels); }
};

template <class F>
void each_in_plane(int n, int x, const int size[3], F visit) {
    for (int y = 0; y < size[1]; ++y)
        for (int z = 0; z < size[2]; ++z) visit(Index{n, 0, {x, y, z}});
}

template <class F>
void each_in_group(const ChannelGroups& groups, int task, const int size[3], F visit) {
    const int first = groups.first(task), end = groups.end(task);
    for (int x = 0; x < size[0]; ++x)
        each_in_plane(groups.sample(task), x, size, [&](Index at) {
            for (at.c = first; at.c < end; ++at.c) visit(at);
        });
}

template <int A, class N>
void fill_table(const N& neighbours, const ChannelGroups& groups, int task) {
    if (!neighbours.axes[A].tabled()) return;
    int starts[3] = {neighbours.x.size[0], neighbours.x.size[1], neighbours.x.size[2]};
    starts[A] = neighbours.axes[A].k;
    each_in_group(groups, task, starts, [&](const Index& start) { neighbours.template scan<A>(start); });
}

template <class N>
void fill_tables(Tasks& tasks, const N& neighbours) {
    const ChannelGroups groups(neighbours.x);
    tasks.run(groups.tasks(), [neighbours, groups](int task) {
        fill_table<0>(neighbours, groups, task);
        fill_table<1>(neighbours, groups, task);
        fill_table<2>(neighbours, groups, task);
    });
}

template <class Op>
void max_relative_backward(Tasks& tasks, const Op& op) {
    fill_tables(tasks, op.neighbours);
    const ChannelGroups groups(op.neighbours.x);
    tasks.run(groups.tasks(), [op, groups](int task) {
        each_in_group(groups, task, op.neighbours.x.size, [&](const Index& at) { op(at); });
    });
}

template <class Op>
void max_relative(Tasks& tasks, const Op& op) {
    fill_tables(tasks, op.neighbours);
    // Planes k apart are neighbours, so they go one after the other, while they are in the cache.
    const Axis across = op.neighbours.axes[0];
    tasks.run(op.neighbours.x.batch * across.k * across.rolls, [op, across](int task) {
        const int n = task / (across.k * across.rolls),
                  x = task / across.rolls % across.k + task % across.rolls * across.k;
        if (x >= across.n) return;
        const auto& in = op.neighbours.x;
        const int together = in.channels_last() ? in.channels : 1;
        for (int first = 0; first < in.channels; first += together)
            each_in_plane(n, x, in.size, [&](Index at) {
                for (at.c = first; at.c < first + together; ++at.c) op(at);
            });
    });
}

// Calls visit(op, cell, index) at every voxel of the field, a plane to a task.
template <class Op, class F>
void each_cell(Tasks& tasks, const Op& op, F visit) {
    const View<const float>& field = op.sampler.field;
    tasks.run(field.batch * field.size[0], [op, visit](int plane) {
        const int* size = op.sampler.field.size;
        each_in_plane(plane / size[0], plane % size[0], size,
                      [&](const Index& at) { visit(op, op.sampler.locate(at.n, at.p), at); });
    });
}

// With planar channels there are no packs, so the vectors run along a row, as they do when an image is resampled.
constexpr int kRun = 16;

// Gives a at 0 and b at 1 to the bit, so that no displacement means no change.
HSG_HD float exact_mix(float a, float b, float t) { return a * (1 - t) + b * t; }

bool warps_by_rows(const WarpCall& call) {
    const int64_t* sides = call.volume.shape + 2;
    return call.sampling == HSGK_WARP && call.field.shape[4] >= kRun && *std::min_element(sides, sides + 3) > 1 &&
           call.volume.strides[4] == 1 && call.field.strides[4] == 1 && call.result.strides[4] == 1;
}

void warp_by_rows(Tasks& tasks, const WarpCall& call) {
    const View<const float> volume = view<const float>(call.volume), field = view<const float>(call.field);
    const View<float> out = view<float>(call.result);
    tasks.run(field.batch * field.size[0], [=](int plane) {
        const int n = plane / field.size[0], x = plane % field.size[0], length = field.size[2];
        Strided<const float> grid{
            nullptr, {volume.size[2], volume.size[1], volume.size[0]}, {1, volume.stride[1], volume.stride[0]}};
        for (int y = 0; y < field.size[1]; ++y)
            for (int start = 0; start < length; start += kRun) {
                const int z = smaller(start, length - kRun), next = field.channel_stride;
                const float* vectors = &field[{n, 0, {x, y, z}}];
                Cells<kRun> cells;
                for (int i = 0; i < kRun; ++i) {
                    const Vec p = Vec{vectors[2 * next + i], vectors[next + i], vectors[i]} + vec(z + i, y, x);
                    cells.set(i, p, grid);
                    if ((p.x != p.x) | (p.y != p.y) | (p.z != p.z)) cells.x[i] = NAN;
                }
                for (int c = 0; c < volume.channels; ++c) {
                    grid.data = volume.channel(n, c);
                    const Corners<kRun, float> corners(cells, grid);
                    float* to = &out[{n, c, {x, y, z}}];
                    HSG_INDEPENDENT
                    for (int i = 0; i < kRun; ++i) {
                        const auto edge = [&](int e) {
                            return exact_mix(corners.edges[e][2 * i], corners.edges[e][2 * i + 1], cells.x[i]);
                        };
                        to[i] = exact_mix(exact_mix(edge(0), edge(1), cells.y[i]),
                                          exact_mix(edge(2), edge(3), cells.y[i]), cells.z[i]);
                    }
                }
            }
    });
}

template <class Op>
void scatter(Tasks& tasks, const Op& op) {
    const ChannelGroups groups(op.sampler.volume);
    tasks.run(groups.tasks(), [op, groups](int task) {
        const int first = groups.first(task), end = groups.end(task), *size = op.sampler.field.size;
        for (int x = 0; x < size[0]; ++x)
            each_in_plane(groups.sample(task), x, size, [&](Index at) {
                const Cell cell = op.sampler.locate(at.n, at.p);
                for (at.c = first; at.c < end; ++at.c) op.scatter(cell, at);
            });
    });
}

template <class Call, class F>
void with_packs(const Call& call, const hsgk_tensor& values, F use) {
    require(values.precision == HSGK_FP32, "", "the CPU's operators take FP32");
    with_width<8>([&](int width) { return call.fits(width); }, use);
}

}  // namespace
}  // namespace hsg::ops

using namespace hsg::ops;

extern "C" int64_t hsgk_max_relative_workspace(const hsgk_tensor* x, int64_t k, int32_t backward) {
    return x ? workspace_bytes(*x, k, backward) : 0;
}

extern "C" hsgk_status hsgk_max_relative(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                         const hsgk_tensor* out, void* workspace, hsgk_error* error) {
    return hsg::guarded<Tasks>(context, error, [&](Tasks& tasks) {
        const MaxRelativeCall call(x, k, out, nullptr, workspace);
        with_packs(call, *x, [&](auto width) { max_relative(tasks, call.forward<float, width()>()); });
    });
}

extern "C" hsgk_status hsgk_max_relative_backward(const hsgk_context* context, const hsgk_tensor* x, int64_t k,
                                                  const hsgk_tensor* gradient, const hsgk_tensor* to_x, void* workspace,
                                                  hsgk_error* error) {
    return hsg::guarded<Tasks>(context, error, [&](Tasks& tasks) {
        const MaxRelativeCall call(x, k, gradient, &checked(to_x, "to_x"), workspace);
        with_packs(call, *x, [&](auto width) { max_relative_backward(tasks, call.backward<width(), Add>()); });
    });
}

extern "C" hsgk_status hsgk_warp(const hsgk_context* context, const hsgk_tensor* volume, const hsgk_tensor* field,
                                 int32_t sampling, const hsgk_tensor* out, hsgk_error* error) {
    return hsg::guarded<Tasks>(context, error, [&](Tasks& tasks) {
        const WarpCall call(volume, field, sampling, out);
        with_packs(call, *volume, [&](auto width) {
            if (warps_by_rows(call)) return warp_by_rows(tasks, call);
            each_cell(tasks, call.forward<float, width()>(), [](const auto& op, const Cell& cell, Index at) {
                for (; at.c < op.out.channels; ++at.c) op(cell, at);
            });
        });
    });
}

extern "C" hsgk_status hsgk_warp_backward(const hsgk_context* context, const hsgk_tensor* volume,
                                          const hsgk_tensor* field, int32_t sampling, const hsgk_tensor* gradient,
                                          const hsgk_tensor* to_volume, const hsgk_tensor* to_field,
                                          hsgk_error* error) {
    return hsg::guarded<Tasks>(context, error, [&](Tasks& tasks) {
        const WarpCall call = WarpCall(volume, field, sampling, gradient).with_gradients(to_volume, to_field);
        with_packs(call, *volume, [&](auto width) {
            const auto backward = call.backward<width(), Add>();
            if (to_volume) scatter(tasks, backward);
            if (to_field)
                each_cell(tasks, backward,
                          [](const auto& op, const Cell& cell, const Index& at) { op.differentiate(cell, at); });
        });
    });
}
