// Copies on a GPU of a registration's host buffers, so that with a plan every step runs there, as it does in Python.
#pragma once

#include <memory>
#include <vector>

#include "kernels/api.h"

namespace hsg::library {

class Staging {
public:
    explicit Staging(int device) : device_(device) {}

    // A field with gaps can't be copied back in one piece without writing to what isn't ours.
    static bool suits(const hsgk_field& field);

    // Both point their argument at its twin on the GPU, which has the same strides.
    void stage_input(hsgk_volume& volume);
    void stage_output(hsgk_field& field);
    void fetch_output() const;

private:
    struct Twin {
        char* host;
        std::shared_ptr<char> device;
        size_t bytes;
    };
    Twin make_twin(hsgk_volume& volume, int64_t component_stride) const;

    int device_;
    std::vector<Twin> inputs_;
    Twin output_{};
};

}  // namespace hsg::library
