#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sickle::cli {

// A program and its arguments. No shell ever sees them.
using Command = std::vector<std::string>;

struct Outcome {
  bool succeeded;
  std::string output;  // both streams
};

// As a shell would find it.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Throws if the program cannot be started.
Outcome run(const Command& command);

// Replaces this process. If that fails, it says why and gives the status that a shell would.
int become(const Command& command);

std::string read_file(const std::filesystem::path& file);  // empty if there is none

}  // namespace sickle::cli
