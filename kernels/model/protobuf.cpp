#include "protobuf.h"

#include <stdexcept>

namespace hsg::model {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

Bytes take(Bytes& rest, uint64_t size) {
    expect(size <= rest.size());
    const Bytes taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
}

uint64_t take_varint(Bytes& rest) {
    for (uint64_t value = 0, shift = 0;; shift += 7) {
        expect(shift < 64);
        const uint64_t byte = uint8_t(take(rest, 1)[0]);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
}

std::string varint(uint64_t value) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7) bytes += char(value | 0x80);
    return bytes += char(value);
}

}  // namespace

void expect(bool holds, const char* cause) {
    if (!holds) throw std::invalid_argument(cause);
}

std::vector<Field> fields(Bytes rest) {
    std::vector<Field> found;
    while (!rest.empty()) {
        const Bytes start = rest;
        const uint64_t tag = take_varint(rest);
        expect(tag >= 8);
        Bytes value = rest;
        switch (tag & 7) {
            case kVarint: take_varint(rest), value.remove_suffix(rest.size()); break;
            case kFixed64: value = take(rest, 8); break;
            case kFixed32: value = take(rest, 4); break;
            case kSized: value = take(rest, take_varint(rest)); break;
            default: expect(false);
        }
        found.push_back({tag >> 3, value, start.substr(0, start.size() - rest.size())});
    }
    return found;
}

std::vector<Bytes> all(Bytes message, uint64_t number) {
    std::vector<Bytes> values;
    for (const Field& field : fields(message))
        if (field.number == number) values.push_back(field.value);
    return values;
}

Bytes one(Bytes message, uint64_t number) {
    const std::vector<Bytes> values = all(message, number);
    return values.empty() ? Bytes() : values[0];
}

std::vector<int64_t> integers(Bytes message, uint64_t number) {
    std::vector<int64_t> values;
    for (Bytes rest : all(message, number))
        while (!rest.empty()) values.push_back(int64_t(take_varint(rest)));
    return values;
}

std::string without(Bytes message, uint64_t number) {
    std::string kept;
    for (const Field& field : fields(message))
        if (field.number != number) kept += field.whole;
    return kept;
}

std::string replaced(Bytes message, uint64_t number, Bytes value) {
    std::string changed;
    for (const Field& field : fields(message)) changed += field.number == number ? encode(number, value) : field.whole;
    return changed;
}

std::string encode(uint64_t number, Bytes value) {
    return (varint(number << 3 | kSized) + varint(value.size())).append(value);
}

std::string encode_integer(uint64_t number, uint64_t value) { return varint(number << 3 | kVarint) + varint(value); }

}  // namespace hsg::model
