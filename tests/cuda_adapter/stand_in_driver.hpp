// What tests can set and see in the stand-in for libcuda.so.1.
//
// The stand-in is stricter than the real driver: a call needs its own device's context to be current, and enqueued
// work runs only when something waits for it, so that a missing wait gives a wrong result every time.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace stand_in {

constexpr size_t memory_bytes = size_t{64} << 20;
constexpr int local_memory_bytes = 227 << 10;
constexpr int static_local_bytes = 1 << 10;  // of every kernel
constexpr int multiprocessors = 132;

struct Launch {
  std::string kernel;
  std::string target;  // of its image's PTX
  int device;
  std::array<unsigned, 3> groups;
  std::array<unsigned, 3> group_size;
  unsigned local_bytes;
  bool prefers_shared_memory;
  bool overlaps;
};

// Tests touch this only while no other thread is in the driver.
struct Control {
  std::vector<int> capabilities{90, 90};  // a card for each
  // Given a kernel's arguments, which last only for the call, gives what running it does.
  std::function<std::function<void()>(void** arguments)> emulate;

  std::optional<size_t> failing_call;  // an index into `calls`
  CUresult failure = CUDA_ERROR_ECC_UNCORRECTABLE;
  bool has_shut_down = false;

  std::vector<std::string> calls;
  std::vector<Launch> launches;       // those that have run
  std::vector<std::string> misuses;   // calls that break the driver's rules
  std::vector<int> retained_devices;  // one entry for each retain of a primary context
  int live_objects = 0;               // allocations, streams, events, modules and graphs
  int live_modules = 0;
};

}  // namespace stand_in

extern "C" [[gnu::visibility("default")]] stand_in::Control* stand_in_control();
