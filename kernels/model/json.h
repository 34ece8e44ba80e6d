#pragma once

#include "description.h"

namespace hsg::model {

// A JSON object whose values are all strings. Anything else throws std::invalid_argument.
Metadata parse_flat_json(std::string_view text);

}  // namespace hsg::model
