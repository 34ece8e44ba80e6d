// Standard hashes, written out so that building the kernels needs nothing but a compiler.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hsg::model {

// FIPS 180-4, in hexadecimal.
std::string sha256(std::string_view message);

// RFC 1950. `checksum` is the result for the preceding bytes, or 1 at the start.
uint32_t update_adler32(uint32_t checksum, std::string_view message);

// FIPS 202: the first `size` bytes.
std::string shake128(std::string_view message, size_t size);

}  // namespace hsg::model
