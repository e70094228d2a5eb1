// The two ends of a mixture-of-experts layer, each as one kernel.
#pragma once

#include <optional>

#include "kernels/plan.hpp"

namespace sickle {

// Softmax over the experts, then the most probable in ARGSORT's descending order, with their probabilities.
struct Routing {
  Tensor logits;           // f32 [experts, tokens]
  Tensor ids;              // i32 [used, tokens]
  Tensor weights;          // f32 [used, tokens]
  bool normalize = false;  // divides the weights by their sum,
  float min_sum = 0;       // or by this if it is more
  float scale = 1;
};

// False for more than 512 experts, for more used than a sub-group has lanes, and where an output overlaps the
// logits of another token.
bool plan_routing(Plan& plan, const Routing& routing);

// The experts' outputs, weighted and summed, plus a residual.
struct ExpertSum {
  Tensor outputs;  // f32 [width, used, tokens]
  Tensor weights;  // f32 [1, used, tokens]
  std::optional<Tensor> residual;
  Tensor result;  // [width, tokens]
};

// The result may overlap any input, which can cost a second launch.
bool plan_expert_sum(Plan& plan, const ExpertSum& sum);

}  // namespace sickle
