#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "device/caps.hpp"

namespace sickle {

struct Queue;      // a SYCL queue; see device/queue.hpp
struct Recording;  // launches that can be replayed as one
struct Event;      // a point in a device's queue

struct DeviceInfo {
  std::string description;
  std::string driver;  // its interface and version
  std::string pci_id;  // lower case, or empty
  bool integrated = false;
  size_t max_allocation = 0;
  DeviceCaps caps;
};

struct MemoryUse {
  size_t free, total;
};

// One SYCL device with its own context and one in-order queue. Every call takes effect in the order in
// which it was made, from whichever thread. Failures are thrown.
class SICKLE_API Device {
 public:
  // Allocations start on this boundary and can be read this far past their end.
  static constexpr size_t alignment = 256;
  // A write of up to this size does not wait for the device: it travels with whatever is enqueued next.
  static constexpr size_t small_write = 256 << 10;

  // The GPUs, and the CPU if ONEAPI_DEVICE_SELECTOR names it. They live until the process ends.
  static std::span<Device* const> all();

  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] MemoryUse memory() const;

  // Both give null when the memory is not there. The deleter waits for the queue.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes);
  [[nodiscard]] bool has_pinned(const void* address) const;

  // The host's side of these is finished on return.
  void write(void* to, const void* from, size_t bytes);
  void read(void* to, const void* from, size_t bytes);

  // In order with the work of both devices. Unless they are peers, the host waits for `source`.
  void copy_from(Device& source, void* to, const void* from, size_t bytes);

  // These only enqueue.
  void copy(void* to, const void* from, size_t bytes);  // either side may be memory that this device has pinned
  void fill(void* to, uint8_t value, size_t bytes);
  void submit(const std::function<void(Queue&)>& launches);
  void replay(const Recording& recording);

  // Runs nothing. Gives null where the device does not replay.
  std::shared_ptr<Recording> record(const std::function<void(Queue&)>& launches);

  std::shared_ptr<Event> mark();
  static void wait(Event& event);
  void synchronize();

 private:
  struct State;
  explicit Device(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace sickle
