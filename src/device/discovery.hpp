#pragma once

#include <sycl/sycl.hpp>
#include <vector>

#include "device/device.hpp"

namespace sickle {

struct FoundDevice {
  sycl::device device;
  DeviceInfo info;
  size_t memory = 0;
  bool replays = false;
};

// The devices that Sickle can run on: discrete GPUs, then integrated ones, then the CPU.
std::vector<FoundDevice> find_devices();

}  // namespace sickle
