#include "device/staging.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "device/bits.hpp"
#include "device/launch.hpp"

namespace sickle {
namespace {

// Staged bytes lie in their chunks as they will at their destination, and no two writes share a chunk.
using Chunk = Words<4>;
constexpr uint32_t chunk_bytes = sizeof(Chunk);

// A work-item for each chunk, so that all the reads across the bus are in flight together.
struct Deliver {
  const std::byte* pinned;
  uint32_t first_chunk;
  std::array<Staging::Write, Staging::max_writes> writes;  // the unused ones are empty

  void operator()(const Item& item) const {
    const uint32_t begin = (first_chunk + item.group() * item.group_size() + item.id()) * chunk_bytes;
    const uint32_t end = begin + chunk_bytes;
    Staging::Write write{};
#pragma unroll
    for (int i = 0; i < Staging::max_writes; ++i)
      if (begin < writes[i].end && writes[i].begin < end) write = writes[i];
    if (!write.to) return;

    const auto chunk = load<Chunk>(pinned + begin);
    std::byte* to = write.to + (static_cast<int64_t>(begin) - write.begin);
    if (write.begin <= begin && end <= write.end) {
      store(to, chunk);
      return;
    }
#pragma unroll
    for (int i = 0; i < static_cast<int>(chunk_bytes); ++i)
      if (write.begin <= begin + i && begin + i < write.end)
        to[i] = static_cast<std::byte>(chunk[i / 4] >> 8 * (i % 4));
  }
};

std::byte* end_of(const Staging::Write& write) { return write.to + (write.end - write.begin); }

}  // namespace

bool Staging::has_room(size_t bytes) const { return used_ + bytes + 2 * chunk_bytes <= capacity; }

bool Staging::joins_pending(const std::byte* to, size_t bytes) const {
  const auto overlaps = [&](const Write& other) { return to < end_of(other) && other.to < to + bytes; };
  return count_ < max_writes && std::ranges::none_of(std::span(writes_).first(count_), overlaps);
}

void Staging::add(std::byte* to, const void* from, size_t bytes) {
  if (count_ == 0 || end_of(writes_[count_ - 1]) != to) {
    used_ += -used_ % chunk_bytes + reinterpret_cast<uintptr_t>(to) % chunk_bytes;
    writes_[count_++] = {to, used_, used_};
  }
  std::memcpy(pinned_ + used_, from, bytes);
  writes_[count_ - 1].end = used_ += bytes;
}

void Staging::flush(Queue& queue) {
  if (count_ == 0) return;
  const Deliver deliver{pinned_, writes_[0].begin / chunk_bytes, writes_};
  constexpr int group_size = 128;
  enqueue<Bounds{}>(queue, {(used_ / chunk_bytes - deliver.first_chunk) / group_size + 1, group_size}, deliver);
  // Only now: the host was told long ago that these writes are done, so a failed launch must be made again.
  writes_ = {};
  count_ = 0;
}

}  // namespace sickle
