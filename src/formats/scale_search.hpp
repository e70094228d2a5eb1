// Searches for the scale that suits a run of values. A search turns the last bit of a sum into another choice, so to
// choose as ggml's CPU backend does these round as it does: sums go in order, and no product fuses with a sum.
#pragma once

#include <span>

#include "formats/plain_quants.hpp"

namespace sickle {

// Runs with no larger value count as zeros.
constexpr float negligible = 1e-15F;

// A NaN gives `low`.
SICKLE_INLINE float nearest_level(float value, int low, int high) {
  return sycl::fmin(sycl::fmax(sycl::rint(value), static_cast<float>(low)), static_cast<float>(high));
}

// A device's own square root may be off in its last bits, which one Newton step mends.
SICKLE_INLINE float rounded_sqrt(float value) {
  const float root = sycl::sqrt(value);
  return root > 0 ? root + sycl::fma(-root, root, value) / (2 * root) : root;
}

// The least-squares scale from some levels to a run's values, each error counting by its value's square.
struct Regression {
  float along = 0, norm = 0;

  [[nodiscard]] SICKLE_INLINE float scale() const { return norm > 0 ? along / norm : 0; }

  [[nodiscard]] SICKLE_INLINE bool beats(const Regression& other) const {
    return norm > 0 && along * along > other.scale() * other.along * norm;
  }

  [[nodiscard]] SICKLE_INLINE Regression with(float value, float level, float sign = 1) const {
#pragma clang fp contract(off)
    const float weight = sign * value * value;
    return {along + weight * value * level, norm + weight * level * level};
  }
};

// Rounds a slice to the levels from -middle up, with the extreme value at or near the lowest, and keeps the best.
SICKLE_INLINE float search_centred_scale(const float* values, int middle) {
#pragma clang fp contract(off)
  const float extreme = extreme_of<slice_size>(values);
  if (sycl::fabs(extreme) < negligible) return 0;
  Regression best;
#pragma nounroll
  for (int turn = 0; turn <= 18; ++turn) {
    const int tenths = turn == 0 ? 0 : turn - (turn < 10 ? 10 : 9);
    const float inverse = -(static_cast<float>(middle) + 0.1F * static_cast<float>(tenths)) / extreme;
    Regression trial;
#pragma nounroll
    for (const float value : std::span(values, slice_size))
      trial = trial.with(value, nearest_level(inverse * value, -middle, middle - 1));
    if (turn == 0 || trial.beats(best)) best = trial;
  }
  return best.scale();
}

// For few levels: rounds a slice once, and then moves one value's level at a time for as long as that helps.
SICKLE_INLINE float refine_centred_scale(const float* values, int middle) {
  constexpr int max_passes = 5;
  const float extreme = extreme_of<slice_size>(values);
  if (sycl::fabs(extreme) < negligible) return 0;
  const float inverse = static_cast<float>(-middle) / extreme;
  float levels[slice_size];
  Regression best;
#pragma nounroll
  for (int i = 0; i < slice_size; ++i) {
    levels[i] = nearest_level(inverse * values[i], -middle, middle - 1);
    best = best.with(values[i], levels[i]);
  }
#pragma nounroll
  for (int turn = 0; turn < max_passes * slice_size; ++turn) {
    const float value = values[turn % slice_size];
    float& level = levels[turn % slice_size];
    const Regression others = best.with(value, level, -1);
    if (others.along <= 0) continue;
    const float moved = nearest_level(value * others.norm / others.along, -middle, middle - 1);
    const Regression trial = others.with(value, moved);
    if (moved == level || trial.norm <= 0) continue;
    if (trial.along * trial.along * best.norm > best.along * best.along * trial.norm) {
      best = trial;
      level = moved;
    }
  }
  return best.scale();
}

// For IQ4_NL's levels. The extreme value is tried at the highest level, and then around the lowest.
SICKLE_INLINE float search_uneven_scale(const float* values, const Codebooks& codebooks) {
#pragma clang fp contract(off)
  constexpr int reach = 7;
  const float extreme = extreme_of(values);
  if (sycl::fabs(extreme) < negligible) return 0;
  const float lowest = codebooks.iq4_nl[0];
  Regression best;
#pragma nounroll
  for (int turn = 0; turn <= 2 * reach + 1; ++turn) {
    const float inverse =
        turn == 0 ? 1 / (-extreme / lowest) : (lowest + static_cast<float>(turn - 1 - reach)) / extreme;
    Regression trial;
#pragma nounroll
    for (const float value : std::span(values, cache_block_size)) {
      const float level = IQ4_NL::nearest(inverse * value, codebooks).level;
      const float weighted = value * value * level;
      trial = {trial.along + weighted * value, trial.norm + weighted * level};
    }
    if (turn == 0 || trial.beats(best)) best = trial;
  }
  return best.scale();
}

// value = scale * code + offset, for an offset that is not positive.
struct Line {
  float scale, offset;
};

// Spreads a run's range over about `top` codes in several ways, and keeps the line that fits one of them best.
struct LineSearch {
  int size, top;
  float least_stretch;  // in codes
  int stretches;        // a tenth of a code apart
  bool is_coarse;       // then errors count by their magnitude, not their square, and small values count less

  [[nodiscard]] SICKLE_INLINE Line operator()(const float* first) const {
#pragma clang fp contract(off)
    const std::span values(first, size);
    float squares = 0, highest = values[0];
    Line best{0, 0};
#pragma nounroll
    for (const float value : values) {
      squares += value * value;
      highest = sycl::fmax(highest, value);
      best.offset = sycl::fmin(best.offset, value);
    }
    if (highest == best.offset) return best;
    const float least_weight = is_coarse ? 0 : rounded_sqrt(squares / static_cast<float>(size));

    float least_error = 0;
#pragma nounroll
    for (int turn = -1; turn < stretches; ++turn) {
      const float stretch = turn < 0 ? 0 : least_stretch + 0.1F * static_cast<float>(turn);
      const Rounding rounding{(stretch + static_cast<float>(top)) / (highest - best.offset), best.offset, top};
      Line trial{1 / rounding.inverse, rounding.origin};
      if (turn >= 0 && !fit(trial, values, rounding, least_weight)) continue;
      float error = 0;
#pragma nounroll
      for (const float value : values) {
        const float miss = trial.scale * rounding(value) + trial.offset - value;
        error += (least_weight + sycl::fabs(value)) * (is_coarse ? sycl::fabs(miss) : miss * miss);
      }
      if (turn < 0 || error < least_error) {
        best = trial;
        least_error = error;
      }
    }
    return best;
  }

  struct Rounding {
    float inverse, origin;
    int top;
    SICKLE_INLINE float operator()(float value) const { return nearest_level(inverse * (value - origin), 0, top); }
  };

  // By weighted least squares. False if all values got one code.
  SICKLE_INLINE static bool fit(Line& line, std::span<const float> values, const Rounding& rounding,
                                float least_weight) {
#pragma clang fp contract(off)
    float total = 0, sum = 0, codes = 0, norm = 0, along = 0;
#pragma nounroll
    for (const float value : values) {
      const float weight = least_weight + sycl::fabs(value), code = rounding(value);
      total += weight;
      sum += weight * value;
      codes += weight * code;
      norm += weight * code * code;
      along += weight * code * value;
    }
    const float determinant = total * norm - codes * codes;
    line = {(total * along - sum * codes) / determinant, (norm * sum - codes * along) / determinant};
    if (line.offset > 0) line = {along / norm, 0};
    return determinant > 0;
  }
};

}  // namespace sickle
