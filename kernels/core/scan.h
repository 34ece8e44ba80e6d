// Everything that registration needs from one image alone: its window, foreground, pyramid and patches.
#pragma once

#include "patches.h"
#include "reading.h"

namespace hsg {

constexpr float kForeground = 0.12f;  // of the window, in the 2 mm image: above noise, below CSF's partial volume
constexpr int kLevels = 3;            // 2, 4 and 8 mm

struct Level {
    Image image, mask;
    Patches patches;
    double spacing;
};

// Where a scan's field of view cuts through anatomy. A face with only background behind it sets no limit.
struct View {
    Map to_index;
    Vec low, high;
    HSG_HD bool holds(Vec point) const {
        const Vec p = to_index(point);
        return (p.x >= low.x) & (p.x < high.x) & (p.y >= low.y) & (p.y < high.y) & (p.z >= low.z) & (p.z < high.z);
    }
};

struct Scan {
    Extent size;  // the caller's grid
    Affine to_world;
    Window window;
    Image image;  // windowed, and cropped to the foreground
    Image mask;   // on the grid of `image`: 1 where it is used, 0 where it is masked; empty without a mask
    std::array<Level, kLevels> levels;
    Point centre;   // of the foreground
    double volume;  // of the foreground, in cubic millimetres
    double radius;  // its root mean square distance from the centre
    double unit;    // 1 for anything the size of a human brain or head; lengths scale with it otherwise
    Box box;        // around the foreground, short of a long neck
    Vec cut_low, cut_high;

    // For points that `from` takes to this scan's world.
    View view(const Affine& from) const { return {(image.to_world.inverse() * from).single(), cut_low, cut_high}; }

    // The middle of the brain from the centre, if the header is right about which way is up. A neck doesn't move it.
    Point under_crown() const {
        const double depth = smaller(0.4 * (box.high[1] - box.low[1]), 0.5 * (box.high[2] - box.low[2]));
        return {(box.low[0] + box.high[0]) / 2 - centre[0], (box.low[1] + box.high[1]) / 2 - centre[1],
                box.high[2] - depth - centre[2]};
    }
};

// The foreground's voxel count, and the sums of its world coordinates and of their squares.
struct ForegroundMoments {
    Voxels image;
    Map to_world;
    HSG_HD Terms<5> operator()(int x, int y, int z) const {
        // A soft edge keeps the centre from jumping when rounding carries a voxel across the threshold.
        const float w = clamp((image.at(x, y, z) - kForeground) * 20 + 0.5f, 0.0f, 1.0f);
        const Vec p = to_world(vec(x, y, z));
        return {{w, w * p.x, w * p.y, w * p.z, w * dot(p, p)}};
    }
};

template <class Exec>
void measure_foreground(Exec& exec, const Image& image, Scan& scan, const char* subject) {
    const Point middle = image.to_world({image.size.x / 2.0, image.size.y / 2.0, image.size.z / 2.0});
    const Affine centred = Affine::translation(middle).inverse() * image.to_world;
    const auto s = exec.template sum<5>(image.size, ForegroundMoments{image.voxels(), centred.single()});
    require(s[0] >= 8, subject, "the image is blank: only a few voxels differ from the background");
    const Point mean{s[1] / s[0], s[2] / s[0], s[3] / s[0]};
    scan.centre = Affine::translation(middle)(mean);
    scan.volume = s[0] * std::fabs(image.to_world.determinant());
    const double side = std::cbrt(scan.volume);  // about 110 mm for a brain, 160 mm for a head
    scan.radius = larger(std::sqrt(larger(s[4] / s[0] - std::pow(distance(mean, {}), 2), 0.0)), side / 4);
    scan.unit = side / clamp(side, 70.0, 200.0);
}

// The box leaves out whatever lies more than 178 mm under the crown, so that a neck or shoulders don't count.
template <class Exec>
Box foreground_box(Exec& exec, const Image& image, const Scan& scan) {
    constexpr int kProfileBins = 1024;
    const Affine to_bins = Affine::scaling({1 / scan.unit, 1 / scan.unit, 1 / scan.unit}, {512.37, 512.37, 512.37}) *
                           Affine::translation(scan.centre).inverse() * image.to_world;
    auto direction = [&](int i) { return Vec{float(to_bins.m[i][0]), float(to_bins.m[i][1]), float(to_bins.m[i][2])}; };
    Box box;
    int lowest = 0;
    for (int i : {2, 0, 1}) {
        const ProfileBin bin{image.voxels(),
                             {0, 1, 1, NAN},
                             kForeground,
                             direction(i),
                             direction(2),
                             float(to_bins.m[i][3]),
                             float(to_bins.m[2][3] - lowest),
                             kProfileBins};
        auto [first, last] = occupied(exec.histogram(image.size, kProfileBins, bin), i == 2 ? 0.0005 : 0.002);
        if (i == 2) first = lowest = larger(first, last + 1 - 178);
        box.low[i] = scan.centre[i] + (first - 512.37) * scan.unit;
        box.high[i] = scan.centre[i] + (last + 1 - 512.37) * scan.unit;
    }
    return box;
}

template <class Exec>
void find_cuts(Exec& exec, const Image& image, Scan& scan) {
    float low[3], high[3];
    for (int a = 0; a < 3; ++a) {
        const std::vector<int64_t> areas = slice_areas(exec, image, a, {0, 1, 1, NAN}, kForeground);
        const int64_t wide = *std::max_element(areas.begin(), areas.end()) / 5;
        low[a] = areas.front() > wide ? -0.5f : -1e30f;
        high[a] = areas.back() > wide ? float(scan.image.size[a]) - 0.5f : 1e30f;
    }
    scan.cut_low = {low[0], low[1], low[2]}, scan.cut_high = {high[0], high[1], high[2]};
}

// Whether a point, from the scan's centre, lies in the ellipsoid of two thirds of the foreground's size.
inline bool is_deep(const Scan& scan, Vec p) {
    const Point middle = scan.under_crown(), point{p.x, p.y, p.z};
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += std::pow(3 * (point[i] - middle[i]) / (scan.box.high[i] - scan.box.low[i]), 2);
    return sum < 1;
}

// Counts the foreground and its unmasked part, in the whole image and within the unit ball; then the same for the air.
struct CountUnmasked {
    Voxels image, mask;
    Map to_ball;
    HSG_HD Terms<6> operator()(int x, int y, int z) const {
        const Vec p = to_ball(vec(x, y, z));
        const float foreground = image.at(x, y, z) > kForeground ? 1.0f : 0.0f,
                    unmasked = foreground * mask.at(x, y, z);
        const float central = dot(p, p) < 1 ? 1.0f : 0.0f;
        return {{foreground, unmasked, central * foreground, central * unmasked, 1 - foreground,
                 mask.at(x, y, z) - unmasked}};
    }
};

// Refuses masks that are evidently inverted: they leave no more than a lesion, or only what surrounds the brain.
template <class Exec>
void check_masks(Exec& exec, const Scan& scan, const Masks& masks) {
    constexpr double kMinShare = 0.25, kMinVolume = 350e3;  // mm^3; either suffices, since a brain is little of a head
    constexpr double kCentralRadius = 45, kMinCentralShare = 0.2;
    const Level& level = scan.levels[0];
    const double radius = kCentralRadius * scan.unit;
    const Affine from_ball =
        Affine::translation(scan.centre) * Affine::scaling({radius, radius, radius}, scan.under_crown());
    const Map to_ball = (from_ball.inverse() * level.image.to_world).single();
    const auto s =
        exec.template sum<6>(level.image.size, CountUnmasked{level.image.voxels(), level.mask.voxels(), to_ball});
    const double share = s[1] / larger(s[0], 1.0);
    const bool too_small = share < kMinShare && share * scan.volume < kMinVolume * std::pow(scan.unit, 3);
    // A mask of the cortex hides the centre too, but unlike an inverted brain mask it also hides the air.
    const bool keeps_only_surroundings = s[3] < kMinCentralShare * s[2] && 2 * s[5] >= s[4];
    if (!too_small && !keeps_only_surroundings) return;
    const std::string remainder = std::to_string(std::lround(100 * (too_small ? share : s[3] / s[2]))) + "% of the " +
                                  (too_small ? "foreground" : "brain's centre");
    if (masks.mask && masks.lesion_mask)
        throw BadInput("lesion_mask", "this or the other mask seems inverted: together they leave only " + remainder +
                                          ". A lesion mask is non-zero on the lesion; any other mask is zero there");
    if (masks.lesion_mask)
        throw BadInput("lesion_mask", "the lesion mask seems inverted: it leaves only " + remainder +
                                          ". It must be non-zero inside the lesion and zero elsewhere");
    throw BadInput("mask", "the mask seems inverted: it leaves only " + remainder +
                               ". It must be non-zero where the image is to be used, and zero on a lesion; pass a map "
                               "of the lesion itself as the lesion mask");
}

template <class Exec>
Scan analyse(Exec& exec, const Volume& original, const Masks& masks) {
    Scan scan;
    scan.size = original.size(), scan.to_world = original.to_world;
    Volume volume = original.canonical();
    scan.window = window_and_crop(exec, volume, masks, "image");
    Image image = read_windowed(exec, volume, scan.window);

    // Voxels come within a factor of 1.42 of each level's spacing. The first guess at it only serves to find the unit.
    const double field_of_view = std::cbrt(std::fabs(image.to_world.determinant()) * double(image.size.count()));
    const double guess = smaller(field_of_view / 140, 1.0);
    scan.image = shrink(exec, image, 1.25 * guess);
    if (masks) scan.mask = shrink(exec, read_masks(exec, masks, image), 1.25 * guess);
    image = shrink(exec, scan.image, 2.84 * guess);
    measure_foreground(exec, image, scan, "image");
    scan.box = foreground_box(exec, image, scan);
    find_cuts(exec, image, scan);

    Image weights = masks ? shrink(exec, scan.mask, 2.84 * guess) : Image{};  // as the image
    for (int n = 0; n < kLevels; ++n) {
        Level& level = scan.levels[n];
        level.spacing = scan.unit * (2 << n);
        level.image = image = shrink(exec, image, 1.42 * level.spacing);
        if (masks) level.mask = weights = shrink(exec, weights, 1.42 * level.spacing);
    }
    // Patches per level, about; a head gets no more than a brain, so it costs no more.
    constexpr double kCount[kLevels] = {2400, 800, 250};
    for (int n = 0; n < kLevels; ++n) {
        Level& level = scan.levels[n];
        const Image& blurred = scan.levels[smaller(n + 1, kLevels - 1)].image;
        auto centres = patch_centres(exec, blurred, scan.centre, std::cbrt(scan.volume / kCount[n]), 0.06f);
        // Scattered specks have little volume, and so a fine lattice, yet reach far.
        const size_t every = centres.size() / size_t(4 * kCount[n]) + 1;
        for (size_t i = 0; i < centres.size(); i += every) centres[i / every] = centres[i];
        centres.resize((centres.size() - 1) / every + 1);
        const auto rim = std::stable_partition(centres.begin(), centres.end(), [&](Vec p) { return is_deep(scan, p); });
        level.patches = read_patches(exec, centres, 1.25 * level.spacing, level.image, level.mask, scan.centre);
        level.patches.deep = larger(int(rim - centres.begin()), 1);
    }
    if (masks) check_masks(exec, scan, masks);
    return scan;
}

}  // namespace hsg
