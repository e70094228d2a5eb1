#pragma once

#include <limits>
#include <span>

#include "device/fast_math.hpp"
#include "kernels/teams.hpp"

namespace sickle {

struct SoftmaxParameters {
  float scale, max_bias;
};

// What turns a row's logits into probabilities. A row of nothing but -infinity gives zeros.
class Softmax {
 public:
  static constexpr float excluded = -std::numeric_limits<float>::infinity();

  // logit(runs, j) gives the row's logits. A sink is one more, which takes its share and is not written.
  template <class Row, class Logit>
  SICKLE_INLINE Softmax(const Team& team, const Row& row, const Logit& logit, float sink = excluded)
      : peak_(row.reduce(team, Max{}, sycl::fmax(sink, std::numeric_limits<float>::lowest()), logit)),
        sum_(row.sum(team, [&](const auto& runs, int j) { return weight(logit(runs, j)); }) + weight(sink)) {}

  // For a whole row, from those of its pieces.
  SICKLE_INLINE Softmax(const Team& team, std::span<const Softmax> pieces)
      : peak_(highest_peak(team, pieces)),
        sum_(team.sum(std::ssize(pieces), [&](int64_t i) { return pieces[i].sum_ * weight(pieces[i].peak_); })) {}

  [[nodiscard]] SICKLE_INLINE float probability(float logit) const { return weight(logit) * scale_; }
  [[nodiscard]] SICKLE_INLINE float log_probability(float logit) const { return logit - peak_ - sycl::log(sum_); }

 private:
  SICKLE_INLINE static float highest_peak(const Team& team, std::span<const Softmax> pieces) {
    float peak = excluded;
    for (int i = team.rank(); i < std::ssize(pieces); i += team.size()) peak = sycl::fmax(peak, pieces[i].peak_);
    return team.reduce(peak, Max{});
  }

  [[nodiscard]] SICKLE_INLINE float weight(float logit) const { return fast_exp(logit - peak_); }

  float peak_, sum_;
  float scale_ = sum_ == 0 ? 0 : 1 / sum_;
};

}  // namespace sickle
