// Times libhsganet from arrays to a transform, and then warping the labels. Prints a line of JSON for each repeat.
#include <chrono>
#include <ctime>

#include "raw_volume.h"

namespace {

struct Lap {
    double seconds, cpu_seconds;
};

template <class F>
Lap timed(F work) {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu_start = std::clock();
    work();
    return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
            double(std::clock() - cpu_start) / CLOCKS_PER_SEC};
}

void run(const RawVolume& moving, const RawVolume& fixed, const RawVolume& labels, int repeats, int threads,
         const char* path) {
    const hsganet::Model model(path, threads);
    // The caller owns the outputs, so a pipeline makes them once.
    const size_t count = size_t(hsg_voxel_count(&fixed.view));
    std::vector<float> vectors(3 * count);
    std::vector<char> warped(count * (labels.voxels.size() / size_t(hsg_voxel_count(&labels.view))));
    const hsganet::Transform transform(hsg_field_like(&fixed.view, vectors.data()), {threads, nullptr});

    for (int repeat = 0; repeat < repeats; ++repeat) {
        bool passed = false;
        const Lap registering =
            timed([&] { passed = model.register_into(transform.field(), moving.view, fixed.view).passed(); });
        const Lap warping = timed(
            [&] { transform.warp_labels(labels.view, hsg_volume_like(&fixed.view, warped.data(), labels.view.type)); });
        std::printf("{\"passed\": %s, \"register_seconds\": %.5f, \"labels_seconds\": %.5f, \"cpu_seconds\": %.5f}\n",
                    passed ? "true" : "false", registering.seconds, warping.seconds,
                    registering.cpu_seconds + warping.cpu_seconds);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 6 && argc != 7) {
        std::fputs("usage: time_registration MOVING.raw FIXED.raw LABELS.raw REPEATS THREADS [MODEL]\n", stderr);
        return 2;
    }
    try {
        run(RawVolume(argv[1]), RawVolume(argv[2]), RawVolume(argv[3]), std::stoi(argv[4]), std::stoi(argv[5]),
            argv[6]);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 2;
    }
}
