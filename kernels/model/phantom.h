// A synthetic T1-like, skull-stripped brain and a smoothly deformed partner.
#pragma once

#include "api.h"
#include "description.h"

namespace hsg::model {

void draw_phantom(const Shape& shape, int64_t seed, const hsgk_phantom& out);

}  // namespace hsg::model
