#include "onnx.h"

#include "hashes.h"
#include "protobuf.h"

namespace hsg::model {
namespace {

// The body of `function` as nodes of the graph, with the names and attributes of `call`.
std::string expand(Bytes call, Bytes function) {
    std::map<Bytes, Bytes> actual{{"", ""}}, given;
    for (const auto& [formal, passed] : {std::pair{kFunctionInput, kNodeInput}, {kFunctionOutput, kNodeOutput}}) {
        const std::vector<Bytes> names = all(function, formal), values = all(call, passed);
        expect(names.size() == values.size(), "a call has the wrong number of arguments");
        for (size_t i = 0; i < names.size(); ++i) actual[names[i]] = values[i];
    }
    for (Bytes attribute : all(call, kNodeAttribute)) given[one(attribute, kAttributeName)] = attribute;
    const std::string scope = std::string(one(call, kNodeOutput)) + "/";

    std::string nodes;
    for (Bytes node : all(function, kFunctionNode)) {
        std::string parts;
        for (const auto& [number, value, whole] : fields(node)) {
            const Bytes reference = number == kNodeAttribute ? one(value, kAttributeReference) : Bytes();
            if (number == kNodeInput || number == kNodeOutput || number == kNodeName) {
                parts +=
                    actual.count(value) ? encode(number, actual[value]) : encode(number, scope + std::string(value));
            } else if (!reference.empty()) {
                expect(given.count(reference), "a call lacks an attribute");
                parts += encode(number, encode(kAttributeName, one(value, kAttributeName)) +
                                            without(given[reference], kAttributeName));
            } else {
                parts += whole;
            }
        }
        nodes += encode(kGraphNode, parts);
    }
    return nodes;
}

// True if the model has no checksum, as before 0.5.0. The probe alone would miss a few corrupt weights.
bool weights_match_checksum(const OnnxFile& file) {
    const auto expected = file.metadata.find("hsg_weights_adler32");
    if (expected == file.metadata.end()) return true;
    uint32_t checksum = 1;
    for (Bytes tensor : all(one(file.content, kModelGraph), kGraphInitializer))
        checksum = update_adler32(checksum, one(tensor, kTensorBytes));
    return std::to_string(checksum) == expected->second;
}

}  // namespace

OnnxFile read_onnx(const std::string& path) {
    OnnxFile file{read_file(path), {}, {}};
    try {
        for (Bytes pair : all(file.content, kModelMetadata))
            file.metadata.emplace(one(pair, kEntryKey), one(pair, kEntryValue));
        if (!weights_match_checksum(file))
            throw Refusal(path, "is corrupt: its weights don't match hsg_weights_adler32; copy or export it again");
    } catch (const std::invalid_argument&) {
        throw Refusal(path, "not an ONNX file, or one that is cut short");
    }
    file.description = describe(file.metadata, path);
    return file;
}

std::string inline_functions(Bytes model) {
    std::map<std::pair<Bytes, Bytes>, Bytes> functions;
    for (Bytes function : all(model, kModelFunction))
        functions[{one(function, kFunctionDomain), one(function, kFunctionName)}] = function;
    std::string graph;
    for (const auto& [number, node, whole] : fields(one(model, kModelGraph))) {
        const auto called =
            number == kGraphNode ? functions.find({one(node, kNodeDomain), one(node, kNodeOp)}) : functions.end();
        if (called == functions.end()) graph += whole;
        else graph += expand(node, called->second);
    }
    return replaced(without(model, kModelFunction), kModelGraph, graph);
}

}  // namespace hsg::model
