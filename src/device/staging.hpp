#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sickle {

struct Queue;

// Gathers small writes in pinned memory, so that one kernel delivers them all. A copy of its own would cost
// each of them a driver call and a wait.
class Staging {
 public:
  static constexpr uint32_t capacity = 4 << 20;
  static constexpr int max_writes = 16;

  struct Write {
    std::byte* to;
    uint32_t begin, end;  // in the pinned memory
  };

  explicit Staging(std::byte* pinned) : pinned_(pinned) {}

  [[nodiscard]] bool has_pending() const { return count_ > 0; }
  [[nodiscard]] bool has_room(size_t bytes) const;

  // Whether one kernel can deliver this write together with the pending ones.
  [[nodiscard]] bool joins_pending(const std::byte* to, size_t bytes) const;

  // Only for a write that has room, and joins the pending ones.
  void add(std::byte* to, const void* from, size_t bytes);
  void flush(Queue& queue);

  // Only when nothing is pending, and every flush has finished.
  void rewind() { used_ = 0; }

 private:
  std::byte* pinned_;
  uint32_t used_ = 0;
  std::array<Write, max_writes> writes_{};
  int count_ = 0;
};

}  // namespace sickle
