#pragma once

#include "formats/codebooks.hpp"

namespace sickle {

// Has the host's ggml decode blocks that are made to show each entry.
Codebooks read_codebooks();

}  // namespace sickle
