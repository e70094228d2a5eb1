// Finds out which ggml a program uses, and what there is to build a plugin from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/process.hpp"

namespace sickle::cli {

struct HostChoice {
  Command command;
  std::filesystem::path ggml;    // where the command's ggml is, for when that cannot be told from the command
  std::filesystem::path source;  // the source tree that it was built from
};

struct Host {
  // Throws, with what to do, if there is no such ggml.
  explicit Host(const HostChoice& choice);

  // A llama.cpp with its backends linked in loads no others unless it is asked for a device.
  [[nodiscard]] bool has_linked_backends() const;

  std::filesystem::path library;  // libggml-base
  std::string release;
  std::optional<std::filesystem::path> headers;  // the public ones, if they are installed
  std::optional<std::filesystem::path> source;   // ggml's own folder, with include/ and src/
};

}  // namespace sickle::cli
