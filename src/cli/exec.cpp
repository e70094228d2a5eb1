// The commands that set a host up.
#include <format>
#include <nlohmann/json.hpp>
#include <print>

#include "cli/commands.hpp"
#include "cli/missing.hpp"
#include "cli/plugins.hpp"
#include "device/device.hpp"
#include "device/folders.hpp"

namespace sickle::cli {
namespace {

void expect_device() {
  if (!Device::all().empty()) return;
  std::string message = "there is no device to run on";
  for (const auto& [device, cause, cure] : find_missing("/"))
    message += std::format("\n{}: {}. {}", device, cause, cure);
  throw std::runtime_error(message);
}

// As llama.cpp would choose: an integrated GPU only where there is no other. Those come last.
std::string device_names() {
  std::string names;
  for (int index = 0; const Device* device : Device::all()) {
    if (device->info().integrated != Device::all().front()->info().integrated) break;
    names += std::format("{}SYCL{}", names.empty() ? "" : ",", index++);
  }
  return names;
}

}  // namespace

int exec_host(const HostChoice& choice) {
  if (!find_program(choice.command.front())) return become(choice.command);  // which says why not
  const Host host(choice);
  expect_device();
  constexpr int replace = 1, keep = 0;
  setenv("GGML_BACKEND_PATH", plugin_for(host).c_str(), replace);
  setenv("SICKLE_EXCLUSIVE", "on", keep);
  if (host.has_linked_backends()) setenv("LLAMA_ARG_DEVICE", device_names().c_str(), keep);
  return become(choice.command);
}

int write_plugin(const HostChoice& choice, const std::filesystem::path& folder, bool json) {
  const Host host(choice);
  std::filesystem::path plugin = built_plugin(host);
  if (!folder.empty()) {
    // A host that has the old file open keeps it.
    const auto copy = absolute(folder) / plugin.filename(), part = std::filesystem::path(copy).concat(".part");
    create_directories(folder);
    copy_file(plugin, part, std::filesystem::copy_options::overwrite_existing);
    rename(part, copy);
    plugin = copy;
  }
  std::println("{}",
               json ? nlohmann::ordered_json{{"plugin", plugin}, {"release", host.release}}.dump(2) : plugin.string());
  return 0;
}

int add_cpu() { return become({core_folder() / "tools/add_cpu.sh"}); }

}  // namespace sickle::cli
