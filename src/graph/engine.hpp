#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "device/device.hpp"
#include "graph/graph.hpp"
#include "kernels/plan.hpp"

namespace sickle {

struct Program;

struct SICKLE_API OutOfMemory : std::runtime_error {
  explicit OutOfMemory(size_t bytes) : std::runtime_error("out of device memory"), bytes(bytes) {}
  size_t bytes;
};

SICKLE_API std::shared_ptr<std::byte> allocate_or_throw(Device& device, size_t bytes);

// Compiles graphs for one device and runs them, from any thread. Failures are thrown.
class SICKLE_API Engine {
 public:
  // Without `caps` it plans with the device's own, less any matrix path that fails its check.
  Engine(Device& device, const Codebooks& codebooks, std::optional<DeviceCaps> caps = std::nullopt);

  static bool supports(const Node& node, const DeviceCaps& caps);

  // A program is tied to its tensors' addresses, but not to their contents. Gives `earlier` if that is the same.
  static std::shared_ptr<Program> compile(Graph graph, std::shared_ptr<Program> earlier = nullptr);

  // Only enqueues. A program that runs again is recorded, and replayed from then on.
  void run(Program& program);

  void leave_out_of_profile() { is_profiled_ = false; }

 private:
  size_t plan(Program& program, bool launches_meanwhile);
  void launch(std::span<const Launch> launches, size_t first, uint64_t* start_times);
  void enqueue(Program& program, size_t launched);
  void run_profiled(Program& program, std::chrono::steady_clock::time_point called);

  Device& device_;
  std::optional<DeviceCaps> caps_;
  std::mutex mutex_;
  std::shared_ptr<std::byte> codebooks_, counters_, tables_, scratch_;
  size_t scratch_bytes_ = 0;
  int scratch_moves_ = 0;
  bool is_profiled_;
};

}  // namespace sickle
