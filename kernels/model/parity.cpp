#include "parity.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace hsg::model {
namespace {

constexpr double kMeanLimit = 0.05, kTailLimit = 0.25, kTail = 0.999;

double quantile(std::vector<double> values, double share) {
    const double position = share * double(values.size() - 1);
    const auto below = values.begin() + ptrdiff_t(position);
    std::nth_element(values.begin(), below, values.end());
    const double above = below + 1 < values.end() ? *std::min_element(below + 1, values.end()) : *below;
    return *below + (position - std::floor(position)) * (above - *below);
}

}  // namespace

hsgk_parity parity(const Probe& reference, const float* field, int64_t cells) {
    const size_t count = reference.points.size();
    if (count == 0 || *std::max_element(reference.points.begin(), reference.points.end()) >= cells)
        throw std::invalid_argument("the probe has no points, or some outside the model's output");
    hsgk_parity result{};
    std::vector<double> errors(count);
    for (size_t i = 0; i < count; ++i) {
        double error = 0, length = 0;
        for (size_t c = 0; c < 3; ++c) {
            const double wanted = reference.answer[c * count + i],
                         off = field[c * cells + reference.points[i]] - wanted;
            error += off * off, length += wanted * wanted;
        }
        errors[i] = std::sqrt(error);
        result.mean += errors[i] / count, result.displacement += std::sqrt(length) / count;
    }
    if (std::isfinite(result.mean) && std::all_of(field, field + 3 * cells, [](float v) { return std::isfinite(v); }))
        result.tail = quantile(std::move(errors), kTail);
    else result.mean = result.tail = NAN;

    result.scale = std::min(1.0, result.displacement / 2);
    const double mean_limit = kMeanLimit * result.scale, tail_limit = kTailLimit * result.scale;
    result.passed = result.mean <= mean_limit && result.tail <= tail_limit;
    std::snprintf(result.summary, sizeof result.summary,
                  "%.2g voxel from PyTorch on average (limit %.2g) and %.2g at the 99.9th percentile (limit %.2g)",
                  result.mean, mean_limit, result.tail, tail_limit);
    return result;
}

}  // namespace hsg::model
