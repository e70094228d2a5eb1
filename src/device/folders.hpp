#pragma once

#include <dlfcn.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "device/settings.hpp"

namespace sickle {

// Where libsickle.so is. The rest of an install lies beside it.
inline std::filesystem::path core_folder() {
  Dl_info core{};
  dladdr(settings_table().data(), &core);
  return std::filesystem::canonical(core.dli_fname).parent_path();
}

// The same as in tools/conda.sh.
inline std::filesystem::path cache_folder() {
  using Path = std::filesystem::path;
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache) return Path(cache) / "sickle";
  if (const char* home = std::getenv("HOME"); home && *home) return Path(home) / ".cache/sickle";
  const passwd* user = getpwuid(getuid());
  return Path(user ? user->pw_dir : "/") / ".cache/sickle";
}

}  // namespace sickle
