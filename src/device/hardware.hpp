// What Sickle makes of the devices that the drivers list. Pure functions, so that they can be tested for cards that we
// do not own.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/caps.hpp"

namespace sickle {

// Of two ways to one GPU, the earlier is the better.
enum class Interface : uint8_t { cuda, hip, level_zero, opencl };

struct Listing {
  Interface interface = Interface::opencl;
  std::string name;
  std::string pci_id;        // lower case, or empty
  std::string architecture;  // as SICKLE_TARGETS would name it. For NVIDIA, that of the image that the adapter chose
  bool is_cpu = false;
  bool has_unified_addresses = true, has_half = true;
  std::vector<size_t> sub_group_sizes;
  int compute_units = 1, compute_units_per_core = 1;
  size_t max_group_size = 0, local_memory = 0;
};

inline bool takes_spirv(const Listing& device) {
  return device.interface == Interface::level_zero || device.interface == Interface::opencl;
}

// The build's SICKLE_TARGETS.
using Targets = std::span<const std::string_view>;

// Why the device cannot be used. Empty if it can.
SICKLE_API std::string obstacle(const Listing& device, Targets targets);

// For a device with no obstacle.
SICKLE_API DeviceCaps caps_of(const Listing& device, Targets targets);

// Whether another of the listings is a better way to the same GPU.
SICKLE_API bool is_duplicate(const Listing& device, std::span<const Listing> all, Targets targets);

}  // namespace sickle
