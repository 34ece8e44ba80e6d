// A plan on disk: `engine.plan` as TensorRT wrote it, `engine.plan.json`, and its plugin library if it has one.
// A plan that is cut, or is for another machine, is refused here before TensorRT sees it.
#pragma once

#include "description.h"

namespace hsg::model {

constexpr int kPlanFormat = 1;

struct Gpu {
    int index, sm;
    std::string name;
};

// How a plan was built.
struct Recipe {
    std::string path;
    std::string model;    // the ONNX file's name; empty for the bundled model
    std::string package;  // "tensorrt" or "tensorrt_rtx"
    std::string version;
    int sm;

    // How to build it again for GPU `device`, or, if that is negative as none is here, for the one it was meant for.
    std::string advice(int device) const;
    [[noreturn]] void refuse(const std::string& cause, int device) const;
    // Refuses a plan for another architecture or TensorRT version.
    void require(const Gpu& gpu, const std::string& installed_version) const;
};

struct PlanFile {
    Recipe recipe;
    std::string content;
    Metadata metadata;
    Description description;
    std::string plugins;  // the library's path, or empty

    // Whether it has passed its probe on this kind of GPU.
    bool checked_on(const Gpu& gpu) const;
};

// `device` is for the advice alone.
PlanFile read_plan(const std::string& path, int device);

}  // namespace hsg::model
