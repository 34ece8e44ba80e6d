#include "description.h"

#include <sys/stat.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>

#include "../api.h"

namespace hsg::model {
namespace {

std::string from_base64(std::string_view text) {
    constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    unsigned pending = 0, bits = 0;
    for (char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
        const size_t digit = kDigits.find(letter);
        if (digit == kDigits.npos) throw std::invalid_argument("hsg_probe is not base64");
        pending = pending << 6 | unsigned(digit), bits += 6;
        if (bits >= 8) bytes += char(pending >> (bits -= 8));
    }
    return bytes;
}

Probe decode_probe(const std::string& text) {
    struct Record {
        uint32_t point;
        float answer[3];
    } record;
    const std::string bytes = from_base64(text);
    const size_t count = bytes.size() / sizeof record;
    if (count == 0 || bytes.size() % sizeof record) throw std::invalid_argument("hsg_probe is cut short");
    Probe probe{std::vector<uint32_t>(count), std::vector<float>(3 * count)};
    for (size_t i = 0; i < count; ++i) {
        std::memcpy(&record, &bytes[i * sizeof record], sizeof record);
        probe.points[i] = record.point;
        for (size_t c = 0; c < 3; ++c) probe.answer[c * count + i] = record.answer[c];
    }
    return probe;
}

Shape decode_shape(const std::string& text) {
    Shape shape{};
    char rest;
    bool valid = std::sscanf(text.c_str(), "%9" SCNd64 " %9" SCNd64 " %9" SCNd64 " %c", &shape[0], &shape[1], &shape[2],
                             &rest) == 3;
    for (int64_t side : shape) valid = valid && side >= 2 && side <= HSGK_MAX_SIDE;
    if (!valid || shape[0] * shape[1] * shape[2] > HSGK_MAX_VOXELS)
        throw std::invalid_argument("hsg_shape is not a grid");
    return shape;
}

bool is_fitted(const std::string& placement) {
    if (placement != "fitted" && placement != "1mm") throw std::invalid_argument("hsg_placement is not fitted or 1mm");
    return placement == "fitted";
}

}  // namespace

const std::string& entry(const Metadata& metadata, const std::string& key) {
    const auto found = metadata.find(key);
    if (found == metadata.end()) throw std::invalid_argument("it has no " + key);
    return found->second;
}

Description describe(const Metadata& metadata, const std::string& path) {
    if (!metadata.count("hsg_format"))
        throw Refusal(path, "has no hsganet description, so it was not written by hsg-export or hsg-build");
    const std::string &format = entry(metadata, "hsg_format"), ours = std::to_string(kFormat);
    if (format != ours && format != "1")
        throw Refusal(path, "is in model format " + format + ", and this hsganet reads up to " + ours +
                                ": upgrade hsganet, or export the model again with this version's hsg-export");
    try {
        const bool says = format != "1" || metadata.count("hsg_placement");  // format 1 needn't, and means 1mm
        const bool fitted = says && is_fitted(entry(metadata, "hsg_placement"));
        return {decode_shape(entry(metadata, "hsg_shape")), fitted, entry(metadata, "hsg_preset"),
                decode_probe(entry(metadata, "hsg_probe"))};
    } catch (const std::invalid_argument& error) {
        throw Refusal(path, std::string("its description is damaged (") + error.what() + ")");
    }
}

std::string read_file(const std::string& path, const std::string& advice) {
    auto refusal = [&](const std::string& cause) {
        return Refusal(path, advice.empty() ? cause : cause + "; " + advice);
    };
    auto system_refusal = [&] { return refusal(std::generic_category().message(errno)); };
    struct stat status;
    if (stat(path.c_str(), &status)) throw system_refusal();
    if (!S_ISREG(status.st_mode))
        throw refusal(S_ISDIR(status.st_mode) ? "is a folder, not a model" : "is not a plain file");
    if (status.st_size > INT32_MAX) throw refusal("is past the limit of 2 GiB for a model");
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
    if (!file) throw system_refusal();
    std::string content(size_t(status.st_size), '\0');
    content.resize(std::fread(content.data(), 1, content.size(), file.get()));
    if (std::ferror(file.get())) throw system_refusal();
    return content;
}

}  // namespace hsg::model
