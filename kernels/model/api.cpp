#include "api.h"

#include <new>

#include "../cpu/step.h"
#include "fusion.h"
#include "onnx.h"
#include "parity.h"
#include "phantom.h"
#include "plan.h"

using namespace hsg::model;

namespace {

void emit(hsgk_sink sink, std::string_view piece) { sink(piece.data(), int64_t(piece.size())); }

template <class File>
void emit_file(hsgk_sink sink, const File& file) {
    emit(sink, file.content);
    for (const auto& [key, value] : file.metadata) emit(sink, key), emit(sink, value);
}

template <class F>
hsgk_status reporting(hsgk_sink sink, F body) noexcept {
    try {
        body();
        return HSGK_OK;
    } catch (const std::bad_alloc&) {
        emit(sink, "out of memory");
        return HSGK_NO_MEMORY;
    } catch (const std::exception& error) {
        emit(sink, error.what());
        return HSGK_BAD_INPUT;
    }
}

Recipe from_c(const hsgk_recipe* r) { return {r->path, r->model, r->package, r->version, r->sm}; }

}  // namespace

int32_t hsgk_model_format() { return kFormat; }
int32_t hsgk_plan_format() { return kPlanFormat; }

hsgk_status hsgk_read_onnx(const char* path, hsgk_sink sink) {
    return reporting(sink, [&] { emit_file(sink, read_onnx(path)); });
}

hsgk_status hsgk_read_plan(const char* path, int32_t device, hsgk_sink sink) {
    return reporting(sink, [&] { emit_file(sink, read_plan(path, device)); });
}

hsgk_status hsgk_fuse_for_cpu(const char* model, int64_t size, int32_t threads, hsgk_sink sink) {
    return reporting(sink, [&] { emit(sink, fuse_for_cpu({model, size_t(size)}, threads)); });
}

hsgk_status hsgk_step_shapes(const char* step, int64_t size, hsgk_sink sink) {
    return reporting(sink, [&] {
        for (const auto& shape : hsg::cpu::result_shapes({step, size_t(size)}))
            emit(sink, {reinterpret_cast<const char*>(shape.data()), sizeof shape});
    });
}

hsgk_status hsgk_run_step(const char* step, int64_t size, float* const* tensors, const int64_t* sizes, int32_t count,
                          hsgk_sink sink) {
    return reporting(sink, [&] {
        std::vector<hsg::cpu::Buffer> buffers;
        for (int n = 0; n < count; ++n) buffers.push_back({tensors[n], sizes[n]});
        hsg::cpu::run_step({step, size_t(size)}, buffers);
    });
}

hsgk_status hsgk_plan_advice(const hsgk_recipe* recipe, int32_t device, hsgk_sink sink) {
    return reporting(sink, [&] { emit(sink, from_c(recipe).advice(device)); });
}

hsgk_status hsgk_require_plan(const hsgk_recipe* recipe, int32_t device, int32_t sm, const char* gpu_name,
                              const char* installed_version, hsgk_sink sink) {
    return reporting(sink, [&] { from_c(recipe).require({device, sm, gpu_name}, installed_version); });
}

hsgk_status hsgk_compare(const uint32_t* points, const float* answer, int64_t count, const float* field, int64_t cells,
                         hsgk_parity* result, hsgk_sink sink) {
    return reporting(sink,
                     [&] { *result = parity({{points, points + count}, {answer, answer + 3 * count}}, field, cells); });
}

hsgk_status hsgk_draw_phantom(const int64_t shape[3], int64_t seed, const hsgk_phantom* out, hsgk_sink sink) {
    return reporting(sink, [&] { draw_phantom({shape[0], shape[1], shape[2]}, seed, *out); });
}
