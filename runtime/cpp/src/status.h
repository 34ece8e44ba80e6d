// The boundary: inside, failures are exceptions; outside, a status and a message.
#pragma once

#include <stdexcept>
#include <string>

#include "hsganet/hsganet.h"

namespace hsg::library {

struct Failure : std::runtime_error {
    hsg_status status;
    Failure(hsg_status code, const std::string& message) : std::runtime_error(message), status(code) {}
};

// Within a catch block: the status for what was caught. Its message becomes this thread's last error.
hsg_status caught() noexcept;
hsg_status succeeded() noexcept;

template <class F>
hsg_status boundary(F body) noexcept {
    try {
        body();
        return succeeded();
    } catch (...) {
        return caught();
    }
}

}  // namespace hsg::library
