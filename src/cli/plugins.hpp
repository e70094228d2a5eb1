#pragma once

#include <filesystem>

#include "cli/host.hpp"

namespace sickle::cli {

// A plugin that was built on this machine for this very host, now or earlier. It works from any folder.
std::filesystem::path built_plugin(const Host& host);

// The install's own plugin where that is as good, and else a built one.
std::filesystem::path plugin_for(const Host& host);

}  // namespace sickle::cli
