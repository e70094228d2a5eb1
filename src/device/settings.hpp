#pragma once

#include <filesystem>
#include <optional>

#include "device/caps.hpp"

namespace sickle {

// What the environment sets; docs/settings.md describes each.
struct Settings {
  bool debug = false;
  bool no_pinned = false;
  bool gpu_schedule = false;
  std::filesystem::path profile;  // empty when off
  std::optional<bool> replay;     // empty leaves it to the device
  int virtual_devices = 1;
};

// Read once. A bad value is named in the log, and leaves the default.
SICKLE_API const Settings& settings();

}  // namespace sickle
