// Records which models have passed their probe on this machine, in the directory that runtime/cache.py uses.
// An unusable cache is not an error: the probe then runs at every load.
#pragma once

#include <dlfcn.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "kernels/model/hashes.h"
#include "network.h"

namespace hsg::library {

// Returns $XDG_CACHE_HOME/hsganet or ~/.cache/hsganet, or an empty path if neither variable is set.
inline std::filesystem::path get_cache_directory() {
    if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache) return std::string(cache) + "/hsganet";
    if (const char* home = std::getenv("HOME"); home && *home) return std::string(home) + "/.cache/hsganet";
    return {};
}

// Returns a string that changes whenever this library is rebuilt or reinstalled.
inline std::string get_library_build_id() {
    static const char anchor = 0;
    Dl_info info;
    struct stat status;
    if (!dladdr(&anchor, &info) || stat(info.dli_fname, &status)) return HSG_VERSION;
    return std::to_string(status.st_size) + " " + std::to_string(status.st_mtime);
}

// Throws unless `network` passes its probe. `fingerprint` identifies the model, the backend and the hardware.
inline void verify_once(Network& network, const std::string& path, const std::string& fingerprint) {
    const std::filesystem::path cache = get_cache_directory();
    const std::filesystem::path marker = cache / "verified" / model::sha256(fingerprint + " " + get_library_build_id());
    std::error_code ignored;
    if (!cache.empty() && std::filesystem::exists(marker, ignored)) return;
    const hsgk_parity parity = network.self_test();
    if (!parity.passed) throw model::Refusal(path, std::string("fails its probe: ") + parity.summary);
    if (cache.empty()) return;
    std::filesystem::create_directories(cache.parent_path(), ignored);
    mkdir(cache.c_str(), 0700);
    std::filesystem::create_directory(marker.parent_path(), ignored);
    std::ofstream{marker};
}

}  // namespace hsg::library
