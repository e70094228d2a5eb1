#include "cli/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <print>
#include <sstream>
#include <system_error>

namespace sickle::cli {
namespace {

constexpr const char* default_path = "/usr/local/bin:/usr/bin:/bin";

std::vector<char*> words_of(const Command& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

// GCC finds no linker when there is no PATH.
Command environment_with_path() {
  Command variables;
  for (char** variable = environ; *variable; ++variable) variables.emplace_back(*variable);
  if (!std::getenv("PATH")) variables.push_back(std::string("PATH=") + default_path);
  return variables;
}

bool is_program(const std::filesystem::path& file) {
  std::error_code ignored;
  return is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0;
}

std::string program_of(const Command& command) { return find_program(command.front()).value_or(command.front()); }

}  // namespace

std::optional<std::filesystem::path> find_program(const std::string& name) {
  if (name.contains('/')) return is_program(name) ? std::optional(name) : std::nullopt;
  const char* path = std::getenv("PATH");
  std::istringstream folders(path ? path : default_path);
  for (std::string folder; std::getline(folders, folder, ':');)
    if (auto file = std::filesystem::path(folder.empty() ? "." : folder) / name; is_program(file)) return file;
  return std::nullopt;
}

Outcome run(const Command& command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  pid_t child = 0;
  const int error = posix_spawnp(&child, program_of(command).c_str(), &actions, nullptr, words_of(command).data(),
                                 words_of(environment_with_path()).data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  std::array<char, 4096> piece{};
  for (ssize_t bytes = 0; (bytes = read(ends[0], piece.data(), piece.size())) > 0;) output.append(piece.data(), bytes);
  close(ends[0]);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  int status = 0;
  waitpid(child, &status, 0);
  return {status == 0, output};
}

int become(const Command& command) {
  execvp(program_of(command).c_str(), words_of(command).data());
  const int error = errno;
  std::println(stderr, "sickle: cannot run {}: {}", command.front(), std::strerror(error));
  return error == ENOENT ? 127 : 126;
}

std::string read_file(const std::filesystem::path& file) {
  std::ostringstream contents;
  contents << std::ifstream(file, std::ios::binary).rdbuf();
  return contents.str();
}

}  // namespace sickle::cli
