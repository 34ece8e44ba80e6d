#include "machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <new>
#include <string>
#include <thread>

#include "../api.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace hsg::cpu {
namespace {

// "max 100000" and "-1" both mean no limit.
double quota_in(const std::string& folder) {
    double quota = 0, period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
        std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

// The tightest quota from this process's group up to the root, in cgroups v2 or v1.
double cgroup_quota() {
    double quota = HUGE_VAL;
    std::ifstream groups("/proc/self/cgroup");
    for (std::string id, controllers, path;
         std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
        if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
        const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
        for (size_t end = path.size(); end != std::string::npos;
             end = end ? path.rfind('/', end - 1) : std::string::npos)
            quota = std::min(quota, quota_in(root + path.substr(0, end)));
    }
    return quota;
}

}  // namespace

int available_cores() {
    double cores = std::thread::hardware_concurrency();
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
    static const double quota = cgroup_quota();
    return int(std::max(std::min(cores, std::ceil(quota)), 1.0));
}

Isa best_isa() {
#if defined(__x86_64__)
    const char* setting = std::getenv("HSG_ISA");
    const std::string limit = setting ? setting : "";
    if (limit == "portable" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
    return limit != "avx2" && __builtin_cpu_supports("avx512f") ? Isa::avx512 : Isa::avx2;
#else
    return Isa::portable;
#endif
}

void* allocate_bytes(size_t bytes) {
    // Faulting in small pages costs more than the one pass that most of our buffers get.
    constexpr size_t kHugePage = 2 << 20;
    const bool large = bytes >= kHugePage;
    if (large) bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* memory = nullptr;
    if (posix_memalign(&memory, large ? kHugePage : 64, std::max<size_t>(bytes, 1)) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

}  // namespace hsg::cpu

extern "C" int32_t hsgk_default_threads(void) {
    try {
        return hsg::cpu::available_cores();
    } catch (...) {
        return 1;
    }
}
