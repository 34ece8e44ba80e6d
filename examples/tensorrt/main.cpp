// Registers two volumes that are in a GPU's memory, on this program's stream, and leaves the results there.
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <vector>

#include <hsganet/hsganet.hpp>

namespace {

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<float> device_floats(size_t count) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(float)));
    return {static_cast<float*>(memory), cudaFree};
}

double mean_difference(const std::vector<float>& a, const std::vector<float>& b) {
    double sum = 0;
    for (size_t n = 0; n < a.size(); ++n) sum += std::fabs(a[n] - b[n]);
    return sum / double(a.size());
}

int run(const char* plan) {
    const hsganet::Model model(plan);

    const hsganet::Shape shape{160, 192, 224}, strides{shape[1] * shape[2], shape[2], 1};
    const hsganet::Matrix to_world{-1, 0, 0, 80, 0, 0, 1, -112, 0, -1, 0, 96, 0, 0, 0, 1};
    const size_t count = size_t(shape[0] * shape[1] * shape[2]), bytes = count * sizeof(float);
    std::vector<float> moving(count), fixed(count), warped(count);
    hsganet::check(hsg_draw_phantom(shape.data(), 0, moving.data(), fixed.data(), nullptr));

    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const std::shared_ptr<void> stream_owner(stream, cudaStreamDestroy);
    const auto moving_on_gpu = device_floats(count), fixed_on_gpu = device_floats(count);
    const auto warped_on_gpu = device_floats(count), field_on_gpu = device_floats(3 * count);
    auto view = [&](const std::shared_ptr<float>& buffer) {
        return hsganet::volume(buffer.get(), shape, strides, to_world, HSG_RAS, HSG_CUDA);
    };

    // These stand for your pipeline's earlier steps. The registration follows them on the stream.
    check(cudaMemcpyAsync(moving_on_gpu.get(), moving.data(), bytes, cudaMemcpyHostToDevice, stream));
    check(cudaMemcpyAsync(fixed_on_gpu.get(), fixed.data(), bytes, cudaMemcpyHostToDevice, stream));

    hsg_options options{};
    options.stream = stream;
    const hsg_field field{view(field_on_gpu), int64_t(count)};
    const hsganet::Registration result = model.register_into(field, view(moving_on_gpu), view(fixed_on_gpu), options);
    for (const hsganet::Finding& cause : result.causes())
        std::printf("%s: %s\n", cause.name.c_str(), cause.advice.c_str());
    result.warp_image(view(moving_on_gpu), view(warped_on_gpu));

    check(cudaMemcpyAsync(warped.data(), warped_on_gpu.get(), bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    const double before = mean_difference(moving, fixed), after = mean_difference(warped, fixed);
    std::printf("mean difference from the fixed image: %.4f before, %.4f after\n", before, after);
    return result.passed() && after < before / 2 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) {
        std::fputs("usage: register_on_gpu engine.plan\n", stderr);
        return 2;
    }
    try {
        return run(argv[1]);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 2;
    }
}
