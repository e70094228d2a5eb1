#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace sickle::plugin {

// The addresses whose last write failed. Any thread may call.
class LostBytes {
 public:
  struct Range {
    Range(uintptr_t begin, uintptr_t end) : begin(begin), end(end) {}
    Range(const void* start, size_t bytes) : begin(reinterpret_cast<uintptr_t>(start)), end(begin + bytes) {}

    uintptr_t begin, end;
  };

  [[nodiscard]] bool empty() const { return is_empty_; }

  [[nodiscard]] bool overlaps(Range range) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(ranges_, [&](Range lost) { return lost.begin < range.end && range.begin < lost.end; });
  }

  void add(Range range) {
    remove(range);
    const std::scoped_lock lock(mutex_);
    ranges_.push_back(range);
    is_empty_ = false;
  }

  void remove(Range range) {
    if (empty()) return;
    const std::scoped_lock lock(mutex_);
    std::vector<Range> rest;
    for (const Range lost : ranges_) {
      if (lost.begin < range.begin) rest.emplace_back(lost.begin, std::min(lost.end, range.begin));
      if (range.end < lost.end) rest.emplace_back(std::max(lost.begin, range.end), lost.end);
    }
    ranges_ = std::move(rest);
    is_empty_ = ranges_.empty();
  }

 private:
  std::mutex mutex_;
  std::vector<Range> ranges_;
  std::atomic<bool> is_empty_ = true;
};

}  // namespace sickle::plugin
