#include "device/hardware.hpp"

#include <algorithm>

#include "device/joint_buffer.hpp"

namespace sickle {
namespace {

// The code that a device gets. target.hpp says the same to the compiler.
struct Code {
  int sub_group_size = 0;  // zero if the build has none
  MatrixUnits matrix_units = MatrixUnits::none;
};

Code code_for(const Listing& device, Targets targets) {
  const auto is_built = [&](std::string_view target) { return std::ranges::contains(targets, target); };
  const std::string& architecture = device.architecture;
  if (device.interface == Interface::cuda) {
    if (architecture.empty()) return {};
    if (architecture == "sm_90a") return {32, MatrixUnits::warp_group};
    if (is_built(architecture + "_joint")) return {32, MatrixUnits::joint};
    return {32, architecture == "sm_75" ? MatrixUnits::none : MatrixUnits::warp};
  }
  if (device.interface == Interface::hip) return {is_built(architecture) ? 32 : 0};
  if (is_built(architecture)) return {architecture.starts_with("acm") ? 8 : 16, MatrixUnits::joint};
  return {is_built("spir64") ? 16 : is_built("spir64_narrow") ? 8 : 0};
}

}  // namespace

std::string obstacle(const Listing& device, Targets targets) {
  const int width = code_for(device, targets).sub_group_size;
  if (width == 0) return "this build has no code for it";
  if (!takes_spirv(device)) return "";
  if (!device.has_unified_addresses) return "its driver has no unified shared memory";
  if (!device.has_half) return "it has no 16-bit floats";
  if (!std::ranges::contains(device.sub_group_sizes, static_cast<size_t>(width)))
    return "it has no sub-groups of " + std::to_string(width);
  return "";
}

DeviceCaps caps_of(const Listing& device, Targets targets) {
  const Code code = code_for(device, targets);
  // Intel counts vector engines, but it is an Xe-core that holds a work-group and its local memory.
  DeviceCaps caps{
      .is_cpu = device.is_cpu,
      .compute_units = std::max(device.compute_units / device.compute_units_per_core, 1),
      .sub_group_size = code.sub_group_size,
      .max_group_size = static_cast<int>(std::min<size_t>(device.max_group_size, 1024)),
      .local_memory = device.local_memory,
      .matrix_units = code.matrix_units,
      .has_clock = device.interface == Interface::cuda,
      .is_proven = code.matrix_units == MatrixUnits::none || code.matrix_units == MatrixUnits::warp_group,
      .overlaps_launches = device.interface == Interface::cuda && std::stoi(device.architecture.substr(3)) >= 90};
  // Intel's limit is for its widest sub-groups and its smaller register file.
  if (takes_spirv(device) && !device.is_cpu)
    caps.max_group_size = std::min(caps.max_group_size, 32 * caps.sub_group_size);
  if (code.matrix_units == MatrixUnits::joint) {
    caps.max_group_size = std::min(caps.max_group_size, JointBuffer::max_group_size);
    caps.local_memory -= JointBuffer::bytes;
  }
  return caps;
}

bool is_duplicate(const Listing& device, std::span<const Listing> all, Targets targets) {
  const auto rank = [&](const Listing& one) { return std::pair(!obstacle(one, targets).empty(), one.interface); };
  return std::ranges::any_of(all, [&](const Listing& other) {
    const bool have_addresses = !device.pci_id.empty() && !other.pci_id.empty();
    return (have_addresses ? other.pci_id == device.pci_id : other.name == device.name) && rank(other) < rank(device);
  });
}

}  // namespace sickle
