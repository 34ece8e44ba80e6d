#include "model.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>

#include "kernels/core/volume.h"
#include "kernels/model/phantom.h"
#include "status.h"

using namespace hsg;
using namespace hsg::library;

namespace {

// Found as the library loads: the loader's name for it may be relative to a working folder that the program then
// leaves.
const struct OwnFile {
    char path[PATH_MAX] = {};
    OwnFile() {
        Dl_info info;
        if (!dladdr(this, &info) || !realpath(info.dli_fname, path)) path[0] = 0;
    }
} kOwnFile;

std::string bundled_model() {
    const std::string library = kOwnFile.path;
    return library.substr(0, library.rfind('/') + 1) + HSG_MODEL_FROM_LIBRARY;
}

}  // namespace

hsg_status hsg_open(const char* path, int32_t threads, int32_t device, hsg_model** model) {
    return boundary([&] {
        require(model, "model", "is a null pointer");
        *model = nullptr;
        require(threads >= 0, "threads", "is negative");
        require(device >= 0, "device", "is negative");
        auto opened = std::make_unique<hsg_model>();
        opened->path = path ? path : bundled_model();
        opened->threads = threads ? threads : hsgk_default_threads();
        opened->network = open_network(opened->path, opened->threads, device);
        *model = opened.release();
    });
}

void hsg_close(hsg_model* model) { delete model; }

hsg_status hsg_describe(const hsg_model* model, hsg_model_info* info) {
    return boundary([&] {
        require(model, "model", "is a null pointer");
        require(info, "info", "is a null pointer");
        const auto& about = model->network->description;
        const auto [x, y, z] = about.shape;
        *info = {model->path.c_str(), model->network->backend, about.preset.c_str(), {x, y, z}};
    });
}

hsg_status hsg_self_test(hsg_model* model) {
    return boundary([&] {
        require(model, "model", "is a null pointer");
        const std::lock_guard turn(model->turn);
        const hsgk_parity parity = model->network->self_test();
        if (!parity.passed) throw model::Refusal(model->path, std::string("fails its probe: ") + parity.summary);
    });
}

hsg_status hsg_draw_phantom(const int64_t shape[3], int64_t seed, float* moving, float* fixed, float* displacement) {
    return boundary([&] {
        checked_extent(shape, "shape");
        require(moving && fixed, "", "an image is a null pointer");
        model::draw_phantom({shape[0], shape[1], shape[2]}, seed, {moving, fixed, nullptr, nullptr, displacement});
    });
}
