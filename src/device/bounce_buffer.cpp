#include "device/bounce_buffer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace sickle {

std::byte* BounceBuffer::take(size_t bytes) {
  if (used_ + bytes > half_bytes) {
    auto emptied = device_.mark();
    if (other_half_emptied_) Device::wait(*other_half_emptied_);
    other_half_emptied_ = std::move(emptied);
    half_ ^= 1;
    used_ = 0;
  }
  return pinned_ + half_ * half_bytes + std::exchange(used_, used_ + bytes + -bytes % Device::alignment);
}

void BounceBuffer::for_each_piece(size_t bytes, const std::function<void(size_t, size_t)>& move) {
  constexpr size_t piece = 1 << 20;  // smaller ones would have the threads queue up for the driver
  crew_.run(static_cast<int>((bytes + piece - 1) / piece),
            [&](int index) { move(index * piece, std::min(piece, bytes - index * piece)); });
}

void BounceBuffer::write(std::byte* to, const std::byte* from, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (size_t done = 0; done < bytes; done += half_bytes) {
    const size_t batch = std::min(half_bytes, bytes - done);
    std::byte* room = take(batch);
    for_each_piece(batch, [&](size_t offset, size_t piece) {
      std::memcpy(room + offset, from + done + offset, piece);
      device_.copy(to + done + offset, room + offset, piece);
    });
  }
}

void BounceBuffer::read(std::byte* to, const std::byte* from, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (size_t done = 0; done < bytes; done += half_bytes) {
    const size_t batch = std::min(half_bytes, bytes - done);
    std::byte* room = take(batch);
    device_.copy(room, from + done, batch);
    device_.synchronize();
    for_each_piece(batch, [&](size_t offset, size_t piece) { std::memcpy(to + done + offset, room + offset, piece); });
  }
}

}  // namespace sickle
