// The caller's volumes and fields, checked and put as the kernels take them. `name` is the argument's, for messages.
#pragma once

#include <array>

#include "hsganet/hsganet.h"
#include "kernels/api.h"

namespace hsg::library {

enum class Use { read, written };

// With its matrix in `space`.
hsgk_volume checked(const hsg_volume* volume, const char* name, int32_t space, Use use);
// In its own space, as its vectors are.
hsgk_field checked(const hsg_field* field, const char* name, Use use);

void require_same_grid(const hsgk_volume& volume, const char* name, const hsgk_volume& grid, const char* grid_name);

// A map of the world onto itself, from RAS to `space` or back.
std::array<double, 16> swap_space(const double* matrix, int32_t space);

}  // namespace hsg::library
