// Why a card that the machine has is not among Sickle's devices.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sickle::cli {

struct Missing {
  std::string device, cause, cure;
};

// `root` holds the machine's sys, proc and dev. Never empty if there is no device.
std::vector<Missing> find_missing(const std::filesystem::path& root);

}  // namespace sickle::cli
