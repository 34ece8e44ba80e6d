#include "plan.h"

#include <charconv>

#include "hashes.h"
#include "json.h"

namespace hsg::model {
namespace {

std::string shell_word(const std::string& word) {
    constexpr const char* kPlain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./-";
    if (word.find_first_not_of(kPlain) == word.npos) return word;
    std::string quoted = "'";
    for (char letter : word) quoted += letter == '\'' ? std::string("'\"'\"'") : std::string{letter};
    return quoted + "'";
}

std::string with_commas(size_t number) {
    std::string digits = std::to_string(number);
    for (size_t at = digits.size(); at > 3;) digits.insert(at -= 3, ",");
    return digits;
}

std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// A wheel's version may end in ".post1", which the library's own doesn't.
std::string release(const std::string& version) { return version.substr(0, version.find(".post")); }

int count(const Metadata& keys, const std::string& key) {
    const std::string& text = entry(keys, key);
    int value = -1;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ptr != text.data() + text.size() || value < 0)
        throw std::invalid_argument(key + " is not a number");
    return value;
}

bool has_checksum(const std::string& path, const std::string& checksum) {
    try {
        return sha256(read_file(path)) == checksum;
    } catch (const Refusal&) {
        return false;
    }
}

}  // namespace

std::string Recipe::advice(int device) const {
    std::string command = "hsg-build " + (model.empty() ? "" : shell_word(model) + " ") + "-o " + shell_word(path);
    if (package == "tensorrt_rtx") command += device < 0 ? " --rtx --sm " + std::to_string(sm) : " --rtx";
    if (device > 0) command += " --device cuda:" + std::to_string(device);
    return "rebuild it with `" + command + "`";
}

void Recipe::refuse(const std::string& cause, int device) const { throw Refusal(path, cause + "; " + advice(device)); }

void Recipe::require(const Gpu& gpu, const std::string& installed_version) const {
    if (gpu.sm != sm)
        refuse("was built for SM " + std::to_string(sm) + ", and cuda:" + std::to_string(gpu.index) + " (" + gpu.name +
                   ") is SM " + std::to_string(gpu.sm),
               gpu.index);
    if (release(installed_version) != release(version))
        refuse("was built with " + package + " " + version + ", and " + installed_version + " is installed", gpu.index);
}

bool PlanFile::checked_on(const Gpu& gpu) const {
    return (";" + entry(metadata, "checked_on") + ";").find(";" + gpu.name + ";") != std::string::npos;
}

PlanFile read_plan(const std::string& path, int device) {
    const std::string manifest = path + ".json", any_rebuild = Recipe{path, "model.onnx", "", "", 0}.advice(0);
    PlanFile plan;
    plan.content = read_file(path, any_rebuild);
    try {
        const Metadata& keys = plan.metadata = parse_flat_json(read_file(manifest, any_rebuild));
        if (count(keys, "plan_format") != kPlanFormat)
            throw std::invalid_argument("it is in format " + entry(keys, "plan_format"));
        const Recipe& recipe = plan.recipe = {path, entry(keys, "model"), entry(keys, "tensorrt_package"),
                                              entry(keys, "tensorrt_version"), count(keys, "sm")};
        if (recipe.package != "tensorrt" && recipe.package != "tensorrt_rtx")
            throw std::invalid_argument("it is for " + recipe.package);
        entry(keys, "checked_on");
        plan.description = describe(keys, manifest);

        const size_t bytes = count(keys, "plan_bytes");
        if (plan.content.size() < bytes)
            recipe.refuse("is cut short (" + with_commas(plan.content.size()) + " of " + with_commas(bytes) + " bytes)",
                          device);
        if (sha256(plan.content) != entry(keys, "plan_sha256"))
            recipe.refuse("does not match the checksum in " + file_name(manifest), device);
        if (const std::string& checksum = entry(keys, "plugins_sha256"); !checksum.empty()) {
            plan.plugins = path + ".plugins.so";
            if (!has_checksum(plan.plugins, checksum))
                recipe.refuse(
                    "its plugin library " + file_name(plan.plugins) + " is missing or does not match its checksum",
                    device);
        }
    } catch (const std::invalid_argument& error) {
        throw Refusal(manifest, std::string("can't be read by this hsganet (") + error.what() + "); " + any_rebuild);
    }
    return plan;
}

}  // namespace hsg::model
