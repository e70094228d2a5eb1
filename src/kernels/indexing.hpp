// Flat indices to coordinates. GPUs have no divider, so the host prepares a multiplier for each extent.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "device/target.hpp"
#include "formats/tensor.hpp"

namespace sickle {

// Divides numbers that are not negative. Only those from 2^31 up take a real division.
class Divisor {
 public:
  struct Result {
    int64_t quotient, remainder;
  };

  // An empty extent counts as one, since nothing is ever divided by it.
  explicit constexpr Divisor(int64_t value = 1) : value_(std::max<int64_t>(value, 1)) {
    if (value_ >= fast_limit) return;
    shift_ = std::bit_width(static_cast<uint32_t>(value_ - 1));
    multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  [[nodiscard]] SICKLE_INLINE constexpr int64_t value() const { return value_; }

  [[nodiscard]] SICKLE_INLINE constexpr Result divide(int64_t number) const {
    if (number >= fast_limit) [[unlikely]] {
      const auto quotient = static_cast<int64_t>(static_cast<uint64_t>(number) / static_cast<uint64_t>(value_));
      return {quotient, number - quotient * value_};
    }
    const auto low = static_cast<uint32_t>(number);
    const uint32_t quotient = (static_cast<uint32_t>(uint64_t{low} * multiplier_ >> 32) + low) >> shift_;
    return {quotient, low - quotient * static_cast<uint32_t>(value_)};
  }

  SICKLE_INLINE friend constexpr int64_t operator/(int64_t number, const Divisor& by) {
    return by.divide(number).quotient;
  }

  SICKLE_INLINE friend constexpr int64_t operator%(int64_t number, const Divisor& by) {
    return by.divide(number).remainder;
  }

 private:
  static constexpr int64_t fast_limit = int64_t{1} << 31;

  int64_t value_;
  uint32_t multiplier_ = 0;  // these two start as a division that gives zero, which suits a huge divisor
  uint32_t shift_ = 31;
};

// A place in a tensor, innermost dimension first.
struct Coordinates {
  int64_t i0, i1, i2, i3;
};

// Numbers the places of a shape, innermost dimension fastest.
class Indexer {
 public:
  explicit constexpr Indexer(const Extents& shape = {1, 1, 1, 1}) : n0_(shape[0]), n1_(shape[1]), n2_(shape[2]) {}

  [[nodiscard]] SICKLE_INLINE constexpr Coordinates element(int64_t index) const {
    const auto [row_index, i0] = n0_.divide(index);
    Coordinates place = row(row_index);
    place.i0 = i0;
    return place;
  }

  // The start of a row.
  [[nodiscard]] SICKLE_INLINE constexpr Coordinates row(int64_t index) const {
    const auto [matrix, i1] = n1_.divide(index);
    const auto [i3, i2] = n2_.divide(matrix);
    return {0, i1, i2, i3};
  }

 private:
  Divisor n0_, n1_, n2_;
};

// In a quantized tensor, i0 counts blocks.
SICKLE_INLINE std::byte* address(const Tensor& tensor, const Coordinates& place) {
  return tensor.row(place.i1, place.i2, place.i3) + place.i0 * tensor.strides[0];
}

}  // namespace sickle
