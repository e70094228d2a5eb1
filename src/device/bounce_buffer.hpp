#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>

#include "device/crew.hpp"
#include "device/device.hpp"

namespace sickle {

// Pinned memory through which a device exchanges bytes with any other memory of the host's. A driver does the same
// with one thread, at a fraction of the bus's rate, and may refuse memory that another device has pinned.
class BounceBuffer {
 public:
  static constexpr size_t capacity = 32 << 20;

  BounceBuffer(Device& device, std::byte* pinned) : device_(device), pinned_(pinned) {}

  // The host's side of these is finished on return. A write leaves the device's side in its queue.
  void write(std::byte* to, const std::byte* from, size_t bytes);
  void read(std::byte* to, const std::byte* from, size_t bytes);

 private:
  // One half is filled while the device empties the other.
  static constexpr size_t half_bytes = capacity / 2;

  std::byte* take(size_t bytes);
  void for_each_piece(size_t bytes, const std::function<void(size_t offset, size_t bytes)>& move);

  Device& device_;
  std::byte* pinned_;
  std::mutex mutex_;
  Crew crew_;
  int half_ = 0;
  size_t used_ = 0;
  std::shared_ptr<Event> other_half_emptied_;
};

}  // namespace sickle
