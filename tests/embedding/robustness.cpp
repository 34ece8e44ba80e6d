// robustness refusals|threads|repeats MODEL [ARGUMENT...]: prints nothing, and exits 0, if all is well.
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <thread>

#include <hsganet/hsganet.hpp>

namespace {

int failures = 0;

void expect(bool holds, int line) {
    if (!holds) std::fprintf(stderr, "line %d failed; the last error is \"%s\"\n", line, hsg_last_error()), ++failures;
}

bool refused(hsg_status status, const std::string& words, hsg_status wanted = HSG_BAD_INPUT) {
    return status == wanted && std::strstr(hsg_last_error(), words.c_str());
}

#define EXPECT(...) expect((__VA_ARGS__), __LINE__)

struct Pair {
    static constexpr hsganet::Shape kShape{40, 48, 56}, kStrides{48 * 56, 56, 1};
    static constexpr hsganet::Matrix kToWorld{-4, 0, 0, 80, 0, 0, 4, -112, 0, -4, 0, 96, 0, 0, 0, 1};
    static constexpr size_t kCount = 40 * 48 * 56;
    std::vector<float> first = std::vector<float>(kCount), second = first, spare = first,
                       vectors = std::vector<float>(3 * kCount);
    hsg_volume moving = view(first), fixed = view(second), out = view(spare);
    hsg_field field = hsg_field_like(&fixed, vectors.data());
    hsg_result result{};

    explicit Pair(int seed) {
        hsganet::check(hsg_draw_phantom(kShape.data(), seed, first.data(), second.data(), nullptr));
    }
    static hsg_volume view(const std::vector<float>& voxels) {
        return hsganet::volume(voxels.data(), kShape, kStrides, kToWorld, HSG_RAS);
    }

    hsg_status run(hsg_model* model, const hsg_options* options = nullptr) {
        return hsg_register(model, &moving, &fixed, options, &field, &result);
    }
    // Whatever the verdict on so coarse a pair.
    bool ran(hsg_model* model) {
        const hsg_status status = run(model);
        return status == (result.passed ? HSG_OK : HSG_FAILED_VERDICT);
    }
};

// Each damaged volume, in each place where a volume goes.
void damaged_volumes(hsg_model* model, Pair& p) {
    const std::pair<const char*, void (*)(hsg_volume&)> damages[] = {
        {"null pointer", [](hsg_volume& v) { v.data = nullptr; }},
        {"each side", [](hsg_volume& v) { v.shape[1] = 0; }},
        {"each side", [](hsg_volume& v) { v.shape[0] = v.shape[2] = -40; }},
        {"each side", [](hsg_volume& v) { v.shape[2] = INT64_MIN; }},
        {"past the limit", [](hsg_volume& v) { v.shape[0] = v.shape[1] = INT64_MAX; }},
        {"past the limit", [](hsg_volume& v) { v.shape[0] = v.shape[1] = v.shape[2] = 4096; }},
        {"singular", [](hsg_volume& v) { v.to_world[0] = 0; }},
        {"singular", [](hsg_volume& v) { std::memset(v.to_world, 0, 12 * sizeof(double)); }},
        {"NaN", [](hsg_volume& v) { v.to_world[3] = NAN; }},
        {"infinite", [](hsg_volume& v) { v.to_world[6] = INFINITY; }},
        {"last row", [](hsg_volume& v) { std::swap(v.to_world[3], v.to_world[12]); }},
        {"type", [](hsg_volume& v) { v.type = 0; }},
        {"type", [](hsg_volume& v) { v.type = INT_MIN; }},
        {"type", [](hsg_volume& v) { v.type = HSG_FLOAT64 + 1; }},
        {"HSG_RAS or HSG_LPS", [](hsg_volume& v) { v.space = 0; }},
        {"HSG_HOST or HSG_CUDA", [](hsg_volume& v) { v.memory = 7; }},
        {"stride is 0", [](hsg_volume& v) { v.strides[1] = 0; }},
        {"strides span", [](hsg_volume& v) { v.strides[1] = INT64_MIN; }},
        {"misaligned", [](hsg_volume& v) { v.data = static_cast<char*>(v.data) + 1; }},
    };
    double point[3] = {};
    for (const auto& [cause, damage] : damages) {
        hsg_volume bad = p.moving, bad_out = p.out;
        hsg_field bad_field = p.field;
        damage(bad), damage(bad_out), damage(bad_field.volume);
        const hsg_options masked{nullptr, &bad, nullptr, HSG_BOTH_STAGES, nullptr, nullptr, 0};
        auto names = [cause = cause](hsg_status status, const char* name) {
            return refused(status, cause) && std::string(hsg_last_error()).rfind(std::string(name) + ": ", 0) == 0;
        };
        EXPECT(names(hsg_register(model, &bad, &p.fixed, nullptr, &p.field, &p.result), "moving"));
        EXPECT(names(hsg_register(model, &p.moving, &bad, nullptr, &p.field, &p.result), "fixed"));
        EXPECT(names(hsg_register(model, &p.moving, &p.fixed, nullptr, &bad_field, &p.result), "field"));
        EXPECT(names(p.run(model, &masked), "fixed_mask") && !p.result.passed);
        EXPECT(names(hsg_warp_image(&p.field, &bad, 0, &p.out, nullptr), "image"));
        EXPECT(names(hsg_warp_image(&bad_field, &p.moving, 0, &p.out, nullptr), "field"));
        EXPECT(names(hsg_warp_labels(&p.field, &p.moving, &bad_out, nullptr), "out"));
        EXPECT(names(hsg_warp_points(&bad_field, HSG_MOVING_TO_FIXED, point, 1, point, nullptr), "field"));
        EXPECT(names(hsg_invert(&p.field, &bad_field, nullptr), "out"));
        EXPECT(names(hsg_jacobian(&p.field, &bad_out, nullptr), "out"));
    }
}

void null_pointers(hsg_model* model, Pair& p) {
    double point[3] = {};
    hsg_model_info info;
    const std::function<hsg_status()> calls[] = {
        [&] { return hsg_open(nullptr, 0, 0, nullptr); },
        [&] { return hsg_describe(nullptr, &info); },
        [&] { return hsg_describe(model, nullptr); },
        [&] { return hsg_self_test(nullptr); },
        [&] { return p.run(nullptr); },
        [&] { return hsg_register(model, nullptr, &p.fixed, nullptr, &p.field, &p.result); },
        [&] { return hsg_register(model, &p.moving, nullptr, nullptr, &p.field, &p.result); },
        [&] { return hsg_register(model, &p.moving, &p.fixed, nullptr, nullptr, &p.result); },
        [&] { return hsg_register(model, &p.moving, &p.fixed, nullptr, &p.field, nullptr); },
        [&] { return hsg_warp_image(nullptr, &p.moving, 0, &p.out, nullptr); },
        [&] { return hsg_warp_image(&p.field, nullptr, 0, &p.out, nullptr); },
        [&] { return hsg_warp_labels(&p.field, &p.moving, nullptr, nullptr); },
        [&] { return hsg_warp_points(nullptr, HSG_MOVING_TO_FIXED, point, 1, point, nullptr); },
        [&] { return hsg_warp_points(&p.field, HSG_MOVING_TO_FIXED, nullptr, 1, point, nullptr); },
        [&] { return hsg_warp_points(&p.field, HSG_MOVING_TO_FIXED, point, 1, nullptr, nullptr); },
        [&] { return hsg_invert(nullptr, &p.field, nullptr); },
        [&] { return hsg_invert(&p.field, nullptr, nullptr); },
        [&] { return hsg_jacobian(nullptr, &p.out, nullptr); },
        [&] { return hsg_jacobian(&p.field, nullptr, nullptr); },
        [&] { return hsg_draw_phantom(nullptr, 0, p.spare.data(), p.spare.data(), nullptr); },
        [&] { return hsg_draw_phantom(Pair::kShape.data(), 0, nullptr, p.spare.data(), nullptr); },
    };
    for (const auto& call : calls) EXPECT(refused(call(), "null pointer"));
    hsg_close(nullptr);
    const hsg_volume nothing = hsg_dense_volume(nullptr, HSG_FLOAT32, nullptr, nullptr, HSG_RAS);
    EXPECT(hsg_voxel_count(nullptr) == 0 && hsg_voxel_count(&nothing) == 0 &&
           hsg_field_like(nullptr, nullptr).component_stride == 0);
    EXPECT(!hsg_finding_name(-1) && !hsg_finding_advice(32));
    EXPECT(hsg_warp_points(&p.field, HSG_MOVING_TO_FIXED, nullptr, 0, nullptr, nullptr) == HSG_OK &&
           !*hsg_last_error());
}

void bad_values(hsg_model* model) {
    for (float value : {NAN, INFINITY, 0.0f}) {
        Pair p(0);
        p.first.assign(Pair::kCount, value);
        EXPECT(refused(p.run(model), "moving: "));
    }
    Pair p(0);
    hsganet::Matrix init{1, 0, 0, NAN, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
    const hsg_options started{nullptr, nullptr, init.data(), HSG_NO_AFFINE, nullptr, nullptr, 0},
        masked{&p.out, nullptr, nullptr, 0, nullptr, nullptr, 0},
        inverted{nullptr, nullptr, nullptr, 0, nullptr, &p.moving, 0};
    EXPECT(refused(p.run(model, &started), "init: "));
    init[3] = init[0] = 0;
    EXPECT(refused(p.run(model, &started), "singular"));
    EXPECT(refused(p.run(model, &masked), "moving_mask: "));
    EXPECT(refused(p.run(model, &inverted), "lesion_mask: the lesion mask seems inverted"));
    init[0] = 1, init[3] = 5000;
    EXPECT(refused(p.run(model, &started), "too_little_overlap", HSG_FAILED_VERDICT) && !p.result.passed &&
           p.result.causes);
    p.first[Pair::kCount / 2] = NAN;  // a few are missing values, and no fault
    EXPECT(p.ran(model));

    double point[3] = {0, NAN, 0};
    EXPECT(refused(hsg_warp_points(&p.field, HSG_FIXED_TO_MOVING, point, 1, point, nullptr), "points: hold NaN"));
    Pair other(0);
    p.vectors.back() = NAN;
    EXPECT(refused(hsg_warp_image(&p.field, &p.moving, 0, &p.out, nullptr), "field: holds NaN"));
    EXPECT(refused(hsg_invert(&p.field, &other.field, nullptr), "field: holds NaN"));
    EXPECT(refused(hsg_jacobian(&p.field, &p.out, nullptr), "field: holds NaN"));
    p.vectors.assign(p.vectors.size(), NAN);
    for (int direction : {HSG_FIXED_TO_MOVING, HSG_MOVING_TO_FIXED}) {
        double origin[3] = {};
        EXPECT(refused(hsg_warp_points(&p.field, direction, origin, 1, origin, nullptr), "holds NaN"));
    }
}

void mismatches(hsg_model* model, Pair& p) {
    double point[3] = {};
    const hsg_options unknown{nullptr, nullptr, nullptr, 3, nullptr, nullptr, 0};
    const hsg_execution negative{-1, nullptr};
    EXPECT(refused(p.run(model, &unknown), "hsg_stages"));
    EXPECT(refused(hsg_jacobian(&p.field, &p.out, &negative), "negative"));
    EXPECT(refused(hsg_warp_points(&p.field, 0, point, 1, point, nullptr), "hsg_direction"));
    EXPECT(refused(hsg_warp_points(&p.field, HSG_FIXED_TO_MOVING, point, -1, point, nullptr), "negative"));
    EXPECT(refused(hsg_warp_image(&p.field, &p.moving, 0, &p.moving, nullptr), "shares its memory"));
    std::fill(p.vectors.begin(), p.vectors.end(), 0.0f);
    hsg_volume shifted = p.moving;
    shifted.to_world[3] -= 4 * 39;  // only the field's last slice maps into it
    EXPECT(hsg_warp_image(&p.field, &shifted, 0, &p.out, nullptr) == HSG_OK);
    shifted.to_world[3] -= 4;
    EXPECT(refused(hsg_warp_image(&p.field, &shifted, 0, &p.out, nullptr), "image: no voxel"));
    EXPECT(refused(hsg_warp_labels(&p.field, &shifted, &p.out, nullptr), "labels: no voxel"));
    EXPECT(refused(hsg_invert(&p.field, &p.field, nullptr), "shares its memory"));

    const std::pair<const char*, void (*)(hsg_field&)> changes[] = {
        {"shape is not that of the fixed", [](hsg_field& f) { --f.volume.shape[0]; }},
        {"matrix is not that of the fixed", [](hsg_field& f) { f.volume.space = HSG_LPS; }},
        {"float32", [](hsg_field& f) { f.volume.type = HSG_INT32; }},
        {"share memory", [](hsg_field& f) { f.component_stride = 1; }},
        {"component stride", [](hsg_field& f) { f.component_stride = INT64_MIN; }},
        {"both be in host memory", [](hsg_field& f) { f.volume.memory = HSG_CUDA; }},
    };
    for (const auto& [cause, change] : changes) {
        hsg_field field = p.field;
        change(field);
        EXPECT(refused(hsg_register(model, &p.moving, &p.fixed, nullptr, &field, &p.result), cause));
    }
    hsg_volume narrow = p.out;
    narrow.type = HSG_UINT8;
    EXPECT(refused(hsg_warp_labels(&p.field, &p.moving, &narrow, nullptr), "type"));
}

void refusals(const char* path, const std::vector<const char*>& bad_models) {
    const hsganet::Model model(path);
    Pair p(0);
    damaged_volumes(model.get(), p), null_pointers(model.get(), p), mismatches(model.get(), p), bad_values(model.get());
    hsg_model* opened = model.get();
    EXPECT(refused(hsg_open(path, -1, 0, &opened), "threads") && !opened);
    EXPECT(refused(hsg_open(path, 0, -1, &opened), "device"));
    EXPECT(refused(hsg_open("engine.plan", 0, 0, &opened), "HSG_WITH_TENSORRT", HSG_UNAVAILABLE));
    for (const char* bad : bad_models)
        EXPECT(refused(hsg_open(bad, 0, 0, &opened), std::string(bad) + ": ", HSG_BAD_MODEL) && !opened);

    p.fixed.shape[0] = -40;  // the wrapper must not allocate by it
    try {
        EXPECT(!model.register_pair(p.moving, p.fixed).passed() && false);
    } catch (const hsganet::Error& error) {
        EXPECT(error.status() == HSG_BAD_INPUT && std::strstr(error.what(), "fixed: "));
    }
    EXPECT(hsg_self_test(model.get()) == HSG_OK);  // and none of that has harmed the model
}

// Two threads, with a model each and then with one between them, against one thread alone.
void threads(const char* path) {
    const hsganet::Model alone(path, 1), first(path, 2), second(path, 2);
    Pair expected[2] = {Pair(1), Pair(2)};
    for (Pair& pair : expected) EXPECT(pair.ran(alone.get()));
    EXPECT(expected[0].vectors != expected[1].vectors);
    for (hsg_model* other : {second.get(), first.get()}) {
        double worst[2] = {};
        auto work = [&](int which, hsg_model* model) {
            for (int repeat = 0; repeat < 2; ++repeat) {
                Pair pair(which + 1);
                if (!pair.ran(model) || pair.result.causes != expected[which].result.causes) worst[which] = INFINITY;
                for (size_t i = 0; i < pair.vectors.size(); ++i) {
                    const double off = std::fabs(pair.vectors[i] - expected[which].vectors[i]);
                    worst[which] = std::isnan(off) ? INFINITY : std::fmax(worst[which], off);
                }
            }
        };
        std::thread a(work, 0, first.get()), b(work, 1, other);
        a.join(), b.join();
        EXPECT(worst[0] < 1e-4 && worst[1] < 1e-4);
    }
    // A failure's message belongs to its own thread.
    EXPECT(hsg_self_test(nullptr) == HSG_BAD_INPUT);
    std::thread([&] {
        EXPECT(!*hsg_last_error() && refused(hsg_jacobian(nullptr, nullptr, nullptr), "field"));
    }).join();
    EXPECT(std::strstr(hsg_last_error(), "model"));
}

void repeats(const char* path, int count) {
    std::unique_ptr<hsganet::Model> model;
    Pair pair(0);
    for (int repeat = 0; repeat < count; ++repeat) {
        if (repeat % 100 == 0) model = std::make_unique<hsganet::Model>(path, 1);
        EXPECT(pair.ran(model->get()));
        if (repeat % 100) continue;
        const hsganet::Transform transform(pair.field);
        EXPECT(transform.inverse(pair.moving).jacobian().size() == transform.warp_image(pair.moving).size());
        EXPECT(transform.warp_labels<float>(pair.moving).size() == Pair::kCount &&
               transform.warp_points({{1, 2, 3}}).size() == 1);
    }
}

}  // namespace

int main(int argc, char** argv) {
    const std::string mode = argv[1];
    if (mode == "refusals") refusals(argv[2], {argv + 3, argv + argc});
    else if (mode == "threads") threads(argv[2]);
    else repeats(argv[2], std::stoi(argv[3]));
    return failures > 0;
}
