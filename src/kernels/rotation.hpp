// The rotations of RoPE. Layers share positions, so a graph computes each sine once.
#pragma once

#include <optional>

#include "device/bits.hpp"
#include "kernels/plan.hpp"

namespace sickle {

struct RopeParameters {
  enum Mode : int32_t { adjacent = 0, halves = 2, sectioned = 8, vision = 24, interleaved = 40 };

  int32_t unused_past, dimensions;
  Mode mode;
  int32_t has_unrounded_ramp, original_context;
  float base, frequency_scale, extrapolation, magnitude, beta_fast, beta_slow;
  int32_t sections[4];
  int32_t offset;
};

struct Rotation {
  using Turn = Pack<float, 2>;  // cosine and sine, times the magnitude

  const Turn* turns = nullptr;  // `pairs` for each token
  int pairs = 0;
  int offset = 0;
  bool is_adjacent = true;

  // The two elements of a head that make up a pair. Those that rotate are numbered first.
  [[nodiscard]] SICKLE_INLINE Pack<int, 2> elements(int pair) const {
    if (pair < pairs && !is_adjacent) return {offset + pair, offset + pair + pairs};
    const int first = pair < pairs ? offset + 2 * pair : 2 * (pair - pairs) < offset ? 2 * (pair - pairs) : 2 * pair;
    return {first, first + 1};
  }

  SICKLE_INLINE static Pack<float, 2> turned(const Pack<float, 2>& pair, const Turn& turn) {
    return {pair[0] * turn[0] - pair[1] * turn[1], pair[0] * turn[1] + pair[1] * turn[0]};
  }
};

// For a rope or rope_back node. Adds the launch that computes the turns, unless an earlier step has.
std::optional<Rotation> plan_rotation(Plan& plan, const Node& node);

}  // namespace sickle
