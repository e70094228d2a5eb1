#pragma once

#include <string_view>

#include "device/caps.hpp"

namespace sickle {

enum class Level : uint8_t { debug, info, warning, error };

// One line, without its newline. Debug lines are dropped unless the debug setting is on.
SICKLE_API void log(Level level, std::string_view line) noexcept;

// Lines go nowhere until there is a sink.
using LogSink = void (*)(Level, std::string_view) noexcept;
SICKLE_API void set_log_sink(LogSink sink);

}  // namespace sickle
