#include "status.h"

#include <cstdio>
#include <new>

#include "kernels/core/volume.h"
#include "kernels/model/description.h"

namespace hsg::library {
namespace {

// A fixed size, so that reporting a lack of memory needs none.
thread_local char last_error[2048];

hsg_status report(hsg_status status, const char* message, const char* subject = "") noexcept {
    std::snprintf(last_error, sizeof last_error, "%s%s%s", subject, *subject ? ": " : "", message);
    return status;
}

}  // namespace

hsg_status succeeded() noexcept { return report(HSG_OK, ""); }

hsg_status caught() noexcept {
    try {
        throw;
    } catch (const Failure& failure) {
        return report(failure.status, failure.what());
    } catch (const BadInput& error) {
        return report(HSG_BAD_INPUT, error.what(), error.subject);
    } catch (const model::Refusal& refusal) {
        return report(HSG_BAD_MODEL, refusal.what());
    } catch (const std::bad_alloc&) {
        return report(HSG_NO_MEMORY, "out of memory");
    } catch (const std::exception& error) {
        return report(HSG_INTERNAL, error.what());
    } catch (...) {
        return report(HSG_INTERNAL, "unknown failure");
    }
}

}  // namespace hsg::library

const char* hsg_last_error() { return hsg::library::last_error; }
const char* hsg_version() { return HSG_VERSION; }
int32_t hsg_abi_version() { return HSG_ABI_VERSION; }
