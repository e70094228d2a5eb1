#include "cli/plugins.hpp"

#include <algorithm>
#include <format>
#include <future>
#include <sstream>
#include <stdexcept>

#include "device/folders.hpp"
#include "device/log.hpp"

namespace sickle::cli {
namespace {

namespace fs = std::filesystem;

// What tells the plugin the layout of ggml's tables.
enum class Tables { known, from_source };

fs::path own_source() { return core_folder() / "source"; }

std::vector<fs::path> files_under(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    if (entry.path().extension() == extension) files.push_back(entry);
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> plugin_sources() { return files_under(own_source() / "ggml", ".cpp"); }

// Builds between two releases share a number but not always their tables, so the library's bytes name the plugin.
fs::path cached_plugin(const Host& host, Tables tables) {
  std::string identity = core_folder().string() + read_file(host.library);
  for (const auto& files : {plugin_sources(), files_under(own_source(), ".hpp")})
    for (const fs::path& file : files) identity += read_file(file);
  const std::string name = std::format("{}-{:016x}{}", host.release, std::hash<std::string>{}(identity),
                                       tables == Tables::from_source ? "-source" : "");
  return absolute(cache_folder()) / "plugins" / name / "libggml-sycl.so";
}

std::string system_compiler() {
  const char* chosen = std::getenv("CXX");
  const std::string name = chosen && *chosen ? chosen : "c++";
  if (const auto compiler = find_program(name)) return *compiler;
  throw std::runtime_error(
      std::format("there is no compiler {} to build the plugin with. Install GCC 16, or set CXX to its g++", name));
}

Command compile_command(const Host& host) {
  int major = 0, minor = 0;
  char dot = 0;
  std::istringstream(host.release) >> major >> dot >> minor;
  Command command{system_compiler(),
                  "-c",
                  "-std=c++23",
                  "-O2",
                  "-DNDEBUG",
                  "-fPIC",
                  "-fvisibility=hidden",
                  "-DGGML_BACKEND_SHARED",
                  "-DGGML_BACKEND_BUILD",
                  std::format("-DSICKLE_GGML_RELEASE=\"{}\"", host.release),
                  std::format("-DSICKLE_GGML_SERIES={}", 100 * major + minor),
                  "-I",
                  own_source(),
                  "-I",
                  host.source ? *host.source / "include" : *host.headers};
  if (host.source) command.insert(command.end(), {"-DSICKLE_GGML_SOURCE", "-I", *host.source / "src"});
  return command;
}

void expect_success(const Outcome& outcome, const Host& host) {
  if (outcome.succeeded) return;
  throw std::runtime_error(
      std::format("cannot build the plugin for ggml {}. {}. The compiler said:\n{}", host.release,
                  host.source ? "This release may need a newer Sickle"
                              : "For a release that Sickle does not know, name the host's source tree with --source",
                  outcome.output));
}

class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent) : name_(parent / "building-XXXXXX") {
    std::error_code error;
    create_directories(parent, error);
    if (!mkdtemp(name_.data()))
      throw std::runtime_error(
          std::format("cannot write to {}. Set XDG_CACHE_HOME to another folder", parent.string()));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(name_, ignored);
  }

  fs::path operator/(const fs::path& file) const { return name_ / file; }

 private:
  std::string name_;
};

// Hosts of one release can still differ in their op numbers, which their headers show.
bool own_plugin_suits(const Host& host) {
  if (read_file(core_folder() / "libggml-sycl.release") != host.release) return false;
  return !host.headers ||
         run({"env", "--chdir", *host.headers, "sha256sum", "--check", core_folder() / "libggml-sycl.sha256"})
             .succeeded;
}

// The plugin appears whole or not at all, so any number of commands may build it at once.
void build(const Host& host, const fs::path& plugin) {
  const Command compile = compile_command(host);
  const ScratchFolder scratch(plugin.parent_path().parent_path());
  log(Level::info, std::format("building the plugin for ggml {} from {}, once", host.release,
                               (host.source ? *host.source : *host.headers).string()));
  Command link{compile.front(), "-shared", "-o", scratch / plugin.filename()};
  std::vector<std::future<Outcome>> compilations;
  for (const fs::path& source : plugin_sources()) {
    link.push_back(scratch / source.filename().replace_extension(".o"));
    Command command = compile;
    command.insert(command.end(), {source, "-o", link.back()});
    compilations.push_back(std::async(std::launch::async, run, command));
  }
  for (auto& compilation : compilations) expect_success(compilation.get(), host);
  link.insert(link.end(), {core_folder() / "libsickle.so", host.library, "-Wl,-z,nodelete", "-Wl,-z,defs", "-Xlinker",
                           "-rpath", "-Xlinker", core_folder()});
  expect_success(run(link), host);
  create_directories(plugin.parent_path());
  rename(scratch / plugin.filename(), plugin);
}

}  // namespace

fs::path built_plugin(const Host& host) {
  if (fs::path plugin = cached_plugin(host, Tables::from_source); exists(plugin)) return plugin;
  fs::path plugin = cached_plugin(host, host.source ? Tables::from_source : Tables::known);
  if (exists(plugin)) return plugin;
  if (!host.source && !host.headers) {
    throw std::runtime_error(
        std::format("the host has ggml {}, and no headers to build a plugin with. Install ggml's development package, "
                    "or name the source tree of this very build with --source",
                    host.release));
  }
  build(host, plugin);
  return plugin;
}

fs::path plugin_for(const Host& host) {
  const bool has_source = host.source || exists(cached_plugin(host, Tables::from_source));
  return !has_source && own_plugin_suits(host) ? core_folder() / "libggml-sycl.so" : built_plugin(host);
}

}  // namespace sickle::cli
