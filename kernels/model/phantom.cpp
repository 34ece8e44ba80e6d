// A model's probe stores only its answer to this pair, so the pair must come out bit for bit the same everywhere.
// That is why this file uses plain IEEE arithmetic alone: no library random numbers, sines or fused multiply-adds.
// A change to its output is a change of kFormat.
#include "phantom.h"

#include "../core/base.h"
#include "hashes.h"

namespace hsg::model {
namespace {

// FreeSurfer's numbers, for the left and the right.
constexpr uint8_t kWhiteMatter[2] = {2, 41}, kCortex[2] = {3, 42};

// Ellipsoids mirrored about the midline; later ones cover earlier ones.
constexpr struct {
    uint8_t labels[2];
    float intensity;
    Vec centre, radii;
} kNuclei[] = {
    {{10, 49}, 0.76f, {0.13f, 0.10f, -0.10f}, {0.12f, 0.12f, 0.16f}},  // thalamus
    {{12, 51}, 0.68f, {0.32f, 0.10f, 0.10f}, {0.07f, 0.12f, 0.17f}},   // putamen
    {{11, 50}, 0.62f, {0.19f, -0.06f, 0.17f}, {0.06f, 0.09f, 0.13f}},  // caudate
    {{4, 43}, 0.16f, {0.10f, -0.13f, 0.02f}, {0.07f, 0.07f, 0.30f}},   // lateral ventricle
    {{4, 43}, 0.16f, {0.20f, -0.04f, -0.27f}, {0.07f, 0.11f, 0.13f}},  // its atrium
};
constexpr Vec kBrainRadii = {0.84f, 0.66f, 0.78f};

// Plane waves of one wavelength add up to a labyrinth, whose zero crossings are the sulci.
constexpr int kWaves = 6;
constexpr Vec kWaveDirections[kWaves] = {{3, 2, 1}, {-2, 3, 1}, {1, -2, 3}, {3, -1, -2}, {-1, -3, 2}, {2, 1, -3}};

constexpr float kAmplitude = 0.06f;
constexpr int kControlPoints = 6;

float smoothstep(float t) {
    t = clamp(t, 0.0f, 1.0f);
    return t * t * (3 - 2 * t);
}

// 1 on the ellipsoid, 0 at its centre.
float radius(Vec p, Vec radii) {
    const Vec scaled = {p.x / radii.x, p.y / radii.y, p.z / radii.z};
    return std::sqrt(dot(scaled, scaled));
}

// The centre of a voxel, on an axis that runs from -1 to 1.
float coordinate(int64_t index, int64_t side) { return float(double(2 * index + 1 - side) / double(side)); }

std::vector<float> uniform(const std::string& key, size_t count) {
    const std::string bytes = shake128(key, 2 * count);
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i)
        values[i] = float(uint8_t(bytes[2 * i]) | uint8_t(bytes[2 * i + 1]) << 8) / 65536;
    return values;
}

// Where a voxel lies among the control points.
struct Knot {
    int cell;
    float weight;

    Knot(int64_t index, int64_t side) {
        const float position = (coordinate(index, side) + 1) * ((kControlPoints - 1) / 2.0f);
        cell = int(position), weight = smoothstep(position - float(cell));
    }
};

// Random control points, blended onto the last two axes of the grid: (kControlPoints, Y, Z).
std::vector<float> noise_planes(const std::string& key, const Shape& shape) {
    std::vector<float> values = uniform(key, kControlPoints * kControlPoints * kControlPoints);
    for (float& value : values) value = (2 * value - 1) * kAmplitude;
    int64_t inner = 1;
    for (int64_t side : {shape[2], shape[1]}) {
        std::vector<float> blended;
        for (size_t line = 0; line < values.size(); line += kControlPoints * inner)
            for (int64_t index = 0; index < side; ++index) {
                const Knot knot(index, side);
                const float* below = &values[line + knot.cell * inner];
                for (int64_t i = 0; i < inner; ++i) blended.push_back(mix(below[i], below[i + inner], knot.weight));
            }
        values = std::move(blended), inner *= side;
    }
    return values;
}

struct Tissue {
    float intensity;
    uint8_t label;
};

Tissue anatomy(Vec p, const std::vector<float>& phases) {
    const float depth = 1 - radius(p, kBrainRadii);
    if (depth <= 0) return {};
    float folds = 0;
    for (int wave = 0; wave < kWaves; ++wave) {
        const float turns = dot(kWaveDirections[wave], p) + phases[wave];
        folds += smoothstep(std::fabs(2 * (turns - std::floor(turns)) - 1)) - 0.5f;
    }
    const float sulci = std::fabs(folds) * 0.065f + larger(depth - 0.36f, 0.0f);
    const float fissure = std::fabs(p.x) + larger(p.y + 0.3f, 0.0f) * clamp(depth * 4 - 1, 0.0f, 1.0f);
    const float below_pia = smaller(smaller(sulci, fissure), depth);

    const float grey = smoothstep(below_pia * 70), white = smoothstep((below_pia - 0.03f) * 40);
    const bool right = p.x < 0;
    Tissue tissue = {0.2f + 0.36f * grey + 0.36f * white, 0};
    if (grey > 0.5f) tissue.label = white > 0.5f ? kWhiteMatter[right] : kCortex[right];
    if (depth > 0.35f)
        for (const auto& nucleus : kNuclei) {
            const float share =
                smoothstep((1 - radius(Vec{std::fabs(p.x), p.y, p.z} - nucleus.centre, nucleus.radii)) * 6 + 0.5f);
            tissue.intensity = mix(tissue.intensity, nucleus.intensity, share);
            if (share > 0.5f) tissue.label = nucleus.labels[right];
        }
    tissue.intensity *= smoothstep(depth * 80);
    return tissue;
}

}  // namespace

void draw_phantom(const Shape& shape, int64_t seed, const hsgk_phantom& out) {
    const std::vector<float> phases = uniform("folds " + std::to_string(seed), kWaves);
    std::vector<float> planes[3];
    for (int axis = 0; axis < 3; ++axis)
        planes[axis] = noise_planes("shift " + std::to_string(axis) + " " + std::to_string(seed), shape);

    const int64_t plane = shape[1] * shape[2];
    for (int64_t i = 0, voxel = 0; i < shape[0]; ++i) {
        const Knot knot(i, shape[0]);
        for (int64_t j = 0, below = knot.cell * plane; j < shape[1]; ++j)
            for (int64_t k = 0; k < shape[2]; ++k, ++below, ++voxel) {
                float shift[3];
                for (int axis = 0; axis < 3; ++axis) {
                    shift[axis] = mix(planes[axis][below], planes[axis][below + plane], knot.weight);
                    if (out.displacement)
                        out.displacement[axis * shape[0] * plane + voxel] = shift[axis] * (float(shape[axis]) / 2);
                }
                const Vec point = {coordinate(i, shape[0]), coordinate(j, shape[1]), coordinate(k, shape[2])};
                const Tissue moving = anatomy(point, phases),
                             fixed = anatomy(point + Vec{shift[0], shift[1], shift[2]}, phases);
                out.moving[voxel] = moving.intensity, out.fixed[voxel] = fixed.intensity;
                if (out.moving_labels) out.moving_labels[voxel] = moving.label;
                if (out.fixed_labels) out.fixed_labels[voxel] = fixed.label;
            }
    }
}

}  // namespace hsg::model
