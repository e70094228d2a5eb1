#pragma once

#include <bit>
#include <cstdint>
#include <sycl/sycl.hpp>

#include "device/target.hpp"

namespace sickle {

// What each head multiplies the attention mask by. The slopes are a geometric series over the first 2^k heads,
// and the remaining heads take values halfway between those.
class Alibi {
 public:
  Alibi(float max_bias, int64_t heads)
      : series_(static_cast<int>(std::bit_floor(static_cast<uint64_t>(heads)))),
        exponent_step_(max_bias > 0 ? -max_bias / static_cast<float>(series_) : 0) {}

  [[nodiscard]] SICKLE_INLINE float slope(int head) const {
    const float steps = head < series_ ? static_cast<float>(head + 1) : static_cast<float>(head - series_) + 0.5f;
    return exponent_step_ == 0 ? 1 : sycl::exp2(exponent_step_ * steps);
  }

 private:
  int series_;
  float exponent_step_;
};

}  // namespace sickle
