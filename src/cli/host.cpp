#include "cli/host.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace sickle::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view base_name = "libggml-base.so";

std::optional<fs::path> linked_library(const fs::path& file, std::string_view name) {
  std::istringstream lines(run({"ldd", fs::canonical(file)}).output);
  for (std::string line; std::getline(lines, line);) {
    // Such as "\tlibz.so.1 => /lib/libz.so.1 (0x00007f0000000000)".
    const size_t arrow = line.find(" => "), address = line.rfind(" (0x");
    if (line.starts_with(std::format("\t{}", name)) && arrow != std::string::npos && address != std::string::npos)
      return fs::canonical(line.substr(arrow + 4, address - arrow - 4));
  }
  return std::nullopt;
}

// The plain name comes first, since it stands for the release whose headers are installed.
std::optional<fs::path> library_in(const fs::path& folder, std::string_view name) {
  std::vector<fs::path> matches;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored))
    if (entry.path().filename().string().starts_with(name) && entry.exists()) matches.push_back(entry);
  if (matches.empty()) return std::nullopt;
  return fs::canonical(std::ranges::min(matches));
}

std::optional<fs::path> base_under(const fs::path& root) {
  for (const char* folder : {".", "lib", "lib64", "lib/x86_64-linux-gnu", "bin", "build/bin", "build/src"})
    if (auto library = library_in(root / folder, base_name)) return library;
  return std::nullopt;
}

bool is_script(const fs::path& program) {
  std::ifstream file(program);
  return file.get() == '#' && file.get() == '!';
}

// The host need not be the first word, as after `time` or `taskset`. A script is taken to wrap a program near it.
fs::path base_of(const Command& command) {
  std::optional<fs::path> near_script;
  for (const std::string& word : command) {
    const auto program = find_program(word);
    if (!program) continue;
    if (!is_script(*program)) {
      if (auto library = linked_library(*program, base_name)) return *library;
      continue;
    }
    const fs::path folder = fs::canonical(*program).parent_path();
    for (const fs::path& root : {folder, folder.parent_path()})
      if (!near_script) near_script = base_under(root);
  }
  if (near_script) return *near_script;
  throw std::runtime_error(
      std::format("cannot tell which ggml {} uses. If it loads {} as it runs, name that library's folder with --ggml. "
                  "If ggml is linked into it statically, build it again with -DBUILD_SHARED_LIBS=ON",
                  command.front(), base_name));
}

fs::path base_of(const HostChoice& choice) {
  if (choice.ggml.empty()) return base_of(choice.command);
  if (auto library = base_under(choice.ggml)) return *library;
  throw std::runtime_error(std::format("there is no {} in {}", base_name, choice.ggml.string()));
}

bool is_release(std::string_view text) {
  return std::ranges::count(text, '.') == 2 && text.find_first_not_of(".0123456789") == std::string_view::npos &&
         !text.starts_with('.') && !text.ends_with('.') && !text.contains("..");
}

// Read, not loaded: the host may bring a C library of its own.
std::string release_of(const fs::path& library) {
  std::ifstream strings(library, std::ios::binary);
  for (std::string text; std::getline(strings, text, '\0');)
    if (is_release(text)) return text;
  throw std::runtime_error(std::format("{} does not say which release of ggml it is", library.string()));
}

// llama.cpp and whisper.cpp keep ggml in a folder of that name.
std::optional<fs::path> ggml_tree_in(const fs::path& root) {
  std::error_code ignored;
  for (const fs::path& tree : {root / "ggml", root})
    if (exists(tree / "src/ggml-backend-impl.h", ignored)) return tree;
  return std::nullopt;
}

std::string release_of_tree(const fs::path& tree) {
  const std::string script = read_file(tree / "CMakeLists.txt");
  const auto number = [&](std::string_view part) {
    const std::string opening = std::format("set(GGML_VERSION_{} ", part);
    const size_t found = script.find(opening);
    if (found == std::string::npos) return std::string("?");
    const size_t start = found + opening.size();
    return script.substr(start, script.find(')', start) - start);
  };
  return std::format("{}.{}.{}", number("MAJOR"), number("MINOR"), number("PATCH"));
}

fs::path named_tree(const fs::path& root, const std::string& release) {
  const auto tree = ggml_tree_in(root);
  if (!tree) throw std::runtime_error(std::format("{} is no source tree of ggml or of its host", root.string()));
  if (const std::string found = release_of_tree(*tree); found != release)
    throw std::runtime_error(std::format("{} holds ggml {}, but the host has ggml {}", root.string(), found, release));
  return *tree;
}

uid_t owner_of(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status.st_uid : static_cast<uid_t>(-1);
}

// A tree's headers become code that runs, and anyone can leave one in a folder such as /tmp.
bool is_trusted(const fs::path& tree, const fs::path& library) {
  const auto is_trusted_owner = [&](uid_t owner) { return owner == geteuid() || owner == owner_of(library); };
  return is_trusted_owner(owner_of(tree)) && is_trusted_owner(owner_of(tree / "src"));
}

std::optional<fs::path> tree_around(const fs::path& library, const std::string& release) {
  for (fs::path folder = library.parent_path(); folder.has_relative_path(); folder = folder.parent_path())
    if (auto tree = ggml_tree_in(folder); tree && is_trusted(*tree, library) && release_of_tree(*tree) == release)
      return tree;
  return std::nullopt;
}

// Only those of the library's own prefix: headers further up may be another release's.
std::optional<fs::path> headers_beside(const fs::path& library) {
  fs::path prefix = library.parent_path();
  if (prefix.filename() == "x86_64-linux-gnu") prefix = prefix.parent_path();
  if (prefix.filename() == "lib" || prefix.filename() == "lib64") prefix = prefix.parent_path();
  return exists(prefix / "include/ggml-backend.h") ? std::optional(prefix / "include") : std::nullopt;
}

}  // namespace

Host::Host(const HostChoice& choice)
    : library(base_of(choice)),
      release(release_of(library)),
      headers(headers_beside(library)),
      source(choice.source.empty() ? tree_around(library, release) : named_tree(choice.source, release)) {}

bool Host::has_linked_backends() const {
  const auto registry = library_in(library.parent_path(), "libggml.so");
  return registry && linked_library(*registry, "libggml-cpu.so");
}

}  // namespace sickle::cli
