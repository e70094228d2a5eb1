#pragma once

#include <cstdint>
#include <cstdlib>

#include "device/target.hpp"

namespace sickle {

// One dimension of a window that slides over a signal, as in convolution and pooling.
struct WindowAxis {
  int64_t length = 1;     // of the signal
  int64_t taps = 1;       // of the window
  int64_t positions = 1;  // that the window takes
  int stride = 1, padding = 0, dilation = 1;

  // Kernels count along one axis in 32 bits.
  [[nodiscard]] bool fits_int() const {
    return length + 2 * std::abs(int64_t{padding}) + (taps + 1) * std::abs(dilation) + std::abs(stride) < INT32_MAX;
  }

  [[nodiscard]] bool is_reversible() const { return fits_int() && stride > 0 && dilation > 0; }

  // The sample that a tap lies on, which may be in the padding.
  [[nodiscard]] SICKLE_INLINE int sample(int position, int tap) const {
    return position * stride - padding + tap * dilation;
  }

  [[nodiscard]] SICKLE_INLINE bool has(int sample) const {
    return static_cast<uint32_t>(sample) < static_cast<uint32_t>(length);
  }

  // Calls use(sample, tap) for the taps that lie on the signal.
  template <class Use>
  SICKLE_INLINE void for_each_tap(int position, const Use& use) const {
    for (int tap = 0; tap < static_cast<int>(taps); ++tap)
      if (has(sample(position, tap))) use(sample(position, tap), tap);
  }

  // The reverse: calls use(position, tap) for each way in which the window covers a sample.
  template <class Use>
  SICKLE_INLINE void for_each_cover(int sample, const Use& use) const {
    const int from_start = sample + padding;
    const int overhang = from_start - (static_cast<int>(taps) - 1) * dilation;
    for (int position = overhang > 0 ? (overhang + stride - 1) / stride : 0; position < positions; ++position) {
      const int offset = from_start - position * stride;
      if (offset < 0) break;
      if (dilation == 1)
        use(position, offset);
      else if (offset % dilation == 0)
        use(position, offset / dilation);
    }
  }
};

}  // namespace sickle
