#include "plugin.h"

#include <atomic>
#include <cstdio>

namespace hsg::plugins {
namespace {

std::atomic<ILoggerFinder*> logger_finder{nullptr};

}  // namespace

int32_t fail(const char* plugin, const char* message) noexcept {
    char line[320];
    std::snprintf(line, sizeof line, "%s::%s: %s", kNamespace, plugin, message);
    ILoggerFinder* finder = logger_finder;
    if (ILogger* logger = finder ? finder->findLogger() : nullptr) logger->log(ILogger::Severity::kERROR, line);
    return -1;
}

bool supported_format(const PluginTensorDesc& tensor) noexcept {
    const int64_t channels = tensor.dims.d[1];  // -1 if it varies
    if (tensor.type == DataType::kHALF)
        return tensor.format == TensorFormat::kLINEAR || (tensor.format == TensorFormat::kDHWC8 && channels % 8 == 0);
    return tensor.type == DataType::kFLOAT && (tensor.format == TensorFormat::kLINEAR || tensor.format == TensorFormat::kDHWC);
}

hsgk_tensor describe(const PluginTensorDesc& tensor, const void* data) noexcept {
    const int64_t* d = tensor.dims.d;
    const int64_t voxel = tensor.format == TensorFormat::kLINEAR ? 1 : d[1], voxels = d[2] * d[3] * d[4];
    return {const_cast<void*>(data),
            tensor.type == DataType::kHALF ? HSGK_FP16 : HSGK_FP32,
            {d[0], d[1], d[2], d[3], d[4]},
            {d[1] * voxels, voxel == 1 ? voxels : 1, d[3] * d[4] * voxel, d[4] * voxel, voxel}};
}

}  // namespace hsg::plugins

// ILogger's layout changed between versions 10 and 11, so whoever loads this library must have the same major version.
extern "C" HSGK_API int32_t hsg_tensorrt_major() { return NV_TENSORRT_MAJOR; }

// The two functions by which IPluginRegistry::loadLibrary finds a library's plugins.

extern "C" HSGK_API void setLoggerFinder(nvinfer1::ILoggerFinder* finder) { hsg::plugins::logger_finder = finder; }

extern "C" HSGK_API nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
    static nvinfer1::IPluginCreatorInterface* const creators[] = {hsg::plugins::max_relative_creator(), hsg::plugins::warp_creator()};
    count = 2;
    return creators;
}
