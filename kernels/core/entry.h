// What the entry points of api.h share: no exception leaves them.
#pragma once

#include <cstdio>
#include <new>

#include "volume.h"

namespace hsg {

// Runs body(executor) and waits for its work.
template <class Exec, class F>
hsgk_status guarded(const hsgk_context* context, hsgk_error* error, F body) noexcept {
    auto fail = [&](hsgk_status status, const char* subject, const char* message) {
        if (error) {
            std::snprintf(error->subject, sizeof error->subject, "%s", subject);
            std::snprintf(error->message, sizeof error->message, "%s", message);
        }
        return status;
    };
    try {
        require(!context || context->threads >= 0, "", "the number of threads is negative");
        Exec exec(context ? *context : hsgk_context{});
        body(exec);
        exec.wait();
        return HSGK_OK;
    } catch (const BadInput& e) {
        return fail(HSGK_BAD_INPUT, e.subject, e.what());
    } catch (const std::bad_alloc&) {
        return fail(HSGK_NO_MEMORY, "", "out of memory");
    } catch (const std::exception& e) {
        return fail(HSGK_FAILED, "", e.what());
    } catch (...) {
        return fail(HSGK_FAILED, "", "unknown failure");
    }
}

}  // namespace hsg
