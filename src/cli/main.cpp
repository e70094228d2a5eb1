#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>

#include "cli/commands.hpp"
#include "device/log.hpp"

namespace sickle::cli {
namespace {

// `exec` leaves the small numbers to its command, as env and nice do.
constexpr int failed = 1, misused = 2, exec_failed = 125;

void log_to_terminal(Level /*level*/, std::string_view line) noexcept { std::cerr << "sickle: " << line << '\n'; }

CLI::App* add_host_command(CLI::App& app, const std::string& name, const std::string& purpose, HostChoice& host) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->usage("Usage: sickle " + name + " [OPTIONS] -- COMMAND [ARGUMENT...]");
  command->add_option("--ggml", host.ggml, "The folder or prefix of the command's libggml-base.so, if it is not found")
      ->check(CLI::ExistingDirectory);
  command->add_option("--source", host.source, "The source tree that the command was built from")
      ->check(CLI::ExistingDirectory);
  return command;
}

int run_command_line(std::span<char*> words) {
  // CLI11 gives brackets in an argument a meaning, so it never sees the host's.
  const auto separator = std::ranges::find(words, std::string_view("--"));
  HostChoice host;
  if (separator != words.end()) host.command.assign(separator + 1, words.end());
  ReportOptions report;
  std::filesystem::path out;

  CLI::App app("Runs llama.cpp, whisper.cpp and other ggml programs on SYCL devices.", "sickle");
  app.set_version_flag("--version", "sickle " SICKLE_VERSION);
  app.require_subcommand(1);
  auto* devices = app.add_subcommand("devices", "List the devices, and say why any card is missing");
  auto* check = app.add_subcommand("check", "Test each family of kernels, and measure bandwidth and matrix rate");
  auto* exec = add_host_command(app, "exec", "Run a ggml program on Sickle, with a plugin built if need be", host);
  auto* plugin = add_host_command(app, "plugin", "Build the plugin for a ggml program, and print its path", host);
  auto* settings = app.add_subcommand("settings", "List the environment variables that Sickle reads");
  app.add_subcommand("add-cpu", "Download the run-time of the SYCL CPU device, to try Sickle without a GPU");
  for (CLI::App* command : {&app, devices, check, plugin, settings})
    command->add_flag("--json", report.json, "Print JSON");
  check->add_option("--device", report.device, "Only this one, such as SYCL0");
  devices->add_option("--root", report.root, "Look for missing cards in this folder's sys, proc and dev")
      ->check(CLI::ExistingDirectory);
  plugin->add_option("--out", out, "Copy it to this folder, such as the program's own");

  try {
    app.parse(static_cast<int>(separator - words.begin()), words.data());
    const bool needs_command = *exec || (*plugin && host.ggml.empty());
    if (needs_command && host.command.empty()) throw CLI::RequiredError("A command after --");
    if (!*exec && !*plugin && !host.command.empty()) throw CLI::ExtrasError(host.command);
  } catch (const CLI::ParseError& error) {
    if (*exec && separator == words.end() && error.get_exit_code() != 0)
      log(Level::error, "put -- before the command, as in: sickle exec -- llama-server -m model.gguf");
    return app.exit(error) == 0 ? 0 : misused;
  }

  try {
    if (*devices) return list_devices(report);
    if (*check) return check_devices(report);
    if (*exec) return exec_host(host);
    if (*plugin) return write_plugin(host, out, report.json);
    if (*settings) return list_settings(report);
    return add_cpu();
  } catch (const std::exception& error) {
    log(Level::error, error.what());
    return *exec ? exec_failed : failed;
  }
}

}  // namespace
}  // namespace sickle::cli

int main(int count, char** words) try {
  sickle::set_log_sink(sickle::cli::log_to_terminal);
  return sickle::cli::run_command_line({words, static_cast<size_t>(count)});
} catch (const std::exception& error) {
  sickle::log(sickle::Level::error, error.what());
  return sickle::cli::failed;
}
