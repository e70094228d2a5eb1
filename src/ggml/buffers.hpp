#pragma once

#include "ggml/release.hpp"

namespace sickle::plugin {

extern const BufferTypeTable device_memory_table;
extern const BufferTypeTable pinned_memory_table;

}  // namespace sickle::plugin
