#include "hashes.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

namespace hsg::model {
namespace {

template <class T>
T rotate_right(T word, unsigned by) {
    return word >> by | word << (-by % (8 * sizeof word));
}

// SHA-256's constants are the first 32 bits after the point of roots of the first primes.
struct Sha256 {
    std::array<uint32_t, 8> state;
    std::array<uint32_t, 64> constants;

    Sha256() {
        auto fraction = [](double root) { return uint32_t(std::ldexp(root - std::floor(root), 32)); };
        for (size_t found = 0, candidate = 2; found < constants.size(); ++candidate) {
            size_t divisor = 2;
            while (candidate % divisor) ++divisor;
            if (divisor < candidate) continue;
            if (found < state.size()) state[found] = fraction(std::sqrt(candidate));
            constants[found++] = fraction(std::cbrt(candidate));
        }
    }

    void absorb(std::string_view blocks) {
        for (; !blocks.empty(); blocks.remove_prefix(64)) {
            uint32_t w[64] = {};
            for (int i = 0; i < 64; ++i) w[i / 4] = w[i / 4] << 8 | uint8_t(blocks[i]);
            for (int i = 16; i < 64; ++i) {
                const uint32_t p = w[i - 15], q = w[i - 2];
                w[i] = w[i - 16] + (rotate_right(p, 7) ^ rotate_right(p, 18) ^ p >> 3) + w[i - 7] +
                       (rotate_right(q, 17) ^ rotate_right(q, 19) ^ q >> 10);
            }
            auto [a, b, c, d, e, f, g, h] = state;
            for (int i = 0; i < 64; ++i) {
                const uint32_t s = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
                                   ((e & f) ^ (~e & g)) + constants[i] + w[i];
                const uint32_t t =
                    (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
                h = g, g = f, f = e, e = d + s, d = c, c = b, b = a, a = s + t;
            }
            const uint32_t mixed[] = {a, b, c, d, e, f, g, h};
            for (int i = 0; i < 8; ++i) state[i] += mixed[i];
        }
    }
};

// Keccak-f[1600]. Lane (x, y) is at x + 5 y.
void permute(std::array<uint64_t, 25>& lanes) {
    for (unsigned round = 0, lfsr = 1; round < 24; ++round) {
        uint64_t columns[5] = {};
        for (int i = 0; i < 25; ++i) columns[i % 5] ^= lanes[i];
        for (int i = 0; i < 25; ++i) lanes[i] ^= columns[(i + 4) % 5] ^ rotate_right(columns[(i + 1) % 5], 63);
        uint64_t carried = lanes[1];
        for (unsigned t = 0, x = 1, y = 0; t < 24; ++t) {
            x = std::exchange(y, (2 * x + 3 * y) % 5);
            carried = std::exchange(lanes[x + 5 * y], rotate_right(carried, -((t + 1) * (t + 2) / 2) % 64));
        }
        const std::array<uint64_t, 25> old = lanes;
        for (int i = 0; i < 25; ++i) lanes[i] ^= ~old[i / 5 * 5 + (i + 1) % 5] & old[i / 5 * 5 + (i + 2) % 5];
        for (int j = 0; j < 7; ++j, lfsr = (lfsr << 1 ^ (lfsr >> 7) * 0x71) & 0xFF)
            lanes[0] ^= uint64_t(lfsr & 1) << ((1 << j) - 1);
    }
}

}  // namespace

std::string sha256(std::string_view message) {
    const size_t whole = message.size() / 64 * 64;
    std::string tail = std::string(message.substr(whole)) + '\x80';
    tail.resize(tail.size() > 56 ? 120 : 56);
    for (int shift = 56; shift >= 0; shift -= 8) tail += char(uint64_t(message.size()) * 8 >> shift);
    Sha256 hash;
    hash.absorb(message.substr(0, whole));
    hash.absorb(tail);
    std::string digits;
    for (uint32_t word : hash.state)
        for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
    return digits;
}

std::string shake128(std::string_view message, size_t size) {
    constexpr size_t kRate = 168;
    std::string padded = std::string(message) + '\x1F', digest;
    padded.resize((padded.size() + kRate - 1) / kRate * kRate);
    padded.back() |= '\x80';
    std::array<uint64_t, 25> lanes{};
    for (size_t i = 0; i < padded.size(); ++i) {
        if (i && i % kRate == 0) permute(lanes);
        lanes[i % kRate / 8] ^= uint64_t(uint8_t(padded[i])) << i % 8 * 8;
    }
    for (size_t i = 0; i < size; ++i) {
        if (i % kRate == 0) permute(lanes);
        digest += char(lanes[i % kRate / 8] >> i % 8 * 8);
    }
    return digest;
}

uint32_t update_adler32(uint32_t checksum, std::string_view message) {
    constexpr uint64_t kModulus = 65521;
    constexpr size_t kBlockBytes = 1 << 20;  // `high` stays below 2^48 between reductions
    uint64_t low = checksum & 0xffff, high = checksum >> 16;
    for (size_t offset = 0; offset < message.size(); offset += kBlockBytes) {
        for (unsigned char byte : message.substr(offset, kBlockBytes)) low += byte, high += low;
        low %= kModulus, high %= kModulus;
    }
    return uint32_t(high << 16 | low);
}

}  // namespace hsg::model
