#include "json.h"

#include <algorithm>
#include <charconv>

namespace hsg::model {
namespace {

class Parser {
public:
    explicit Parser(std::string_view text) : rest_(text) {}

    Metadata object() {
        Metadata pairs;
        accept("\xEF\xBB\xBF");  // the mark that an editor on Windows adds
        expect(token("{"));
        do {
            const std::string key = string();
            expect(token(":"));
            pairs[key] = string();
        } while (token(","));
        expect(token("}") && token("") && rest_.empty());
        return pairs;
    }

private:
    static void expect(bool holds) {
        if (!holds) throw std::invalid_argument("it is not a whole JSON object of strings");
    }

    bool accept(std::string_view text) {
        const bool found = rest_.substr(0, text.size()) == text;
        if (found) rest_.remove_prefix(text.size());
        return found;
    }

    bool token(std::string_view text) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
        return accept(text);
    }

    char next() {
        expect(!rest_.empty());
        const char letter = rest_[0];
        rest_.remove_prefix(1);
        return letter;
    }

    uint32_t code_unit() {
        const char digits[] = {next(), next(), next(), next()};
        uint32_t unit = 0;
        expect(std::from_chars(digits, digits + 4, unit, 16).ptr == digits + 4);
        return unit;
    }

    // What follows a backslash, in UTF-8.
    std::string escape() {
        if (!accept("u")) {
            const size_t which = std::string_view("\"\\/bfnrt").find(next());
            expect(which != std::string_view::npos);
            return {"\"\\/\b\f\n\r\t"[which]};
        }
        uint32_t code = code_unit();
        if (code >> 10 == 0xD800 >> 10 && accept("\\u"))
            code = 0x10000 + ((code & 0x3FF) << 10 | (code_unit() & 0x3FF));
        const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        std::string bytes{char((more ? 0xFF80 >> more : 0) | code >> 6 * more)};
        for (int i = more - 1; i >= 0; --i) bytes += char(0x80 | (code >> 6 * i & 0x3F));
        return bytes;
    }

    std::string string() {
        expect(token("\""));
        std::string text;
        for (char letter; (letter = next()) != '"';) {
            if (letter == '\\') text += escape();
            else text += letter;
        }
        return text;
    }

    std::string_view rest_;
};

}  // namespace

Metadata parse_flat_json(std::string_view text) { return Parser(text).object(); }

}  // namespace hsg::model
