#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "device/caps.hpp"

namespace sickle {

// What the environment sets. The table in settings.cpp describes each.
struct Settings {
  bool offers_cpu = false;
  bool debug = false;
  bool exclusive = false;
  bool no_pinned = false;
  bool gpu_schedule = false;
  bool matrix_units = true;
  std::optional<bool> onemkl;  // empty leaves it to the device
  bool peer_copies = true;
  std::filesystem::path profile;  // empty when off
  std::optional<bool> replay;     // empty leaves it to the device
  int virtual_devices = 1;
};

struct Setting {
  std::string_view name, initially, effect;
  // Gives what it would have accepted, or nothing if it took the text. Null for a variable that is read elsewhere.
  std::string_view (*read)(std::string_view text, Settings&) = nullptr;
};

// `sickle settings` prints it, and docs/settings.md is that output.
SICKLE_API std::span<const Setting> settings_table();

// Read once. A bad value is named in the log, and leaves the default.
SICKLE_API const Settings& settings();

}  // namespace sickle
