// The gradients of row-wise ops, the loss and the optimizers' steps.
#include "kernels/ops.hpp"
#include "kernels/softmax.hpp"
#include "kernels/sum.hpp"

namespace sickle {
namespace {

template <int n>
struct RunPair {
  Run<n> first, second;
};

// Runs body(team, Coordinates, HeldRow of RunPairs) for each row of two tensors.
template <class Body>
bool for_each_row_pair(Plan& plan, const Node& node, const Tensor& first, const Tensor& second, const Body& body) {
  if (!are_float(first, second, node.output) || first.shape != second.shape) return false;
  const FloatView firsts(first);
  const FloatView seconds(second);
  const auto hold = [=, width = first.shape[0]](auto n, const Team& team, const Coordinates& at) SICKLE_INLINE_LAMBDA {
    constexpr int length = n;
    body(team, at, HeldRow(n, team, width, [a = firsts.from(at), b = seconds.from(at)](int64_t i) SICKLE_INLINE_LAMBDA {
           return RunPair<length>{a.read<length>(i), b.read<length>(i)};
         }));
  };
  const bool long_runs = have_long_runs(firsts, seconds, FloatView(node.output, first.shape));
  for_each_row(plan, name_of(node.op), first.shape, long_runs, hold);
  return true;
}

struct FirstOfPair {
  float operator()(const auto& runs, int j) const { return runs.first[j]; }
};

struct ProductOfPair {
  float operator()(const auto& runs, int j) const { return runs.first[j] * runs.second[j]; }
};

// From the gradient and the norm's input.
bool plan_rms_norm_back(Plan& plan, const Node& node) {
  const auto gradient = [to = FloatView(node.output), epsilon = node.parameters<float>(),
                         width = static_cast<float>(node.output.shape[0])](const Team& team, const Coordinates& at,
                                                                           const auto& row) SICKLE_INLINE_LAMBDA {
    const float squares = row.sum(team, [](const auto& runs, int j) { return runs.second[j] * runs.second[j]; });
    const float mean_square = squares / width + epsilon;
    const float along_input = row.sum(team, ProductOfPair{}) / width / mean_square;
    const float scale = sycl::rsqrt(mean_square);
    row.write(to.from(at),
              [&](const auto& runs, int j) { return (runs.first[j] - runs.second[j] * along_input) * scale; });
  };
  return for_each_row_pair(plan, node, node.input(0), node.input(1), gradient);
}

// From the gradient and the probabilities. Neither the mask nor its slopes appear in it.
bool plan_soft_max_back(Plan& plan, const Node& node) {
  const auto gradient = [to = FloatView(node.output), scale = node.parameters<SoftmaxParameters>().scale](
                            const Team& team, const Coordinates& at, const auto& row) SICKLE_INLINE_LAMBDA {
    const float expected = row.sum(team, ProductOfPair{});
    row.write(to.from(at),
              [&](const auto& runs, int j) { return (runs.first[j] - expected) * runs.second[j] * scale; });
  };
  return for_each_row_pair(plan, node, node.input(0), node.input(1), gradient);
}

// The mean over the rows of logits and labels. A class without label adds nothing, even if it is masked out.
bool plan_cross_entropy(Plan& plan, const Node& node) {
  const Tensor& logits = node.input(0);
  const int64_t count = logits.rows();
  auto* losses = plan.scratch<float>(count);
  const auto loss = [losses, shape = logits.shape](const Team& team, const Coordinates& at, const auto& row)
                        SICKLE_INLINE_LAMBDA {
                          const Softmax softmax(team, row, FirstOfPair{});
                          const float likelihood = row.sum(team, [&](const auto& runs, int j) {
                            return runs.second[j] == 0 ? 0 : runs.second[j] * softmax.log_probability(runs.first[j]);
                          });
                          if (team.leads()) losses[(at.i3 * shape[2] + at.i2) * shape[1] + at.i1] = -likelihood;
                        };
  if (!for_each_row_pair(plan, node, logits, node.input(1), loss)) return false;
  sum_terms(
      plan, "cross_entropy_loss", count, [=](int64_t row) { return losses[row]; },
      [=, to = node.output](float sum) { store_float(to.data, to.type, sum / static_cast<float>(count)); });
  return true;
}

bool plan_cross_entropy_back(Plan& plan, const Node& node) {
  const auto gradient = [to = FloatView(node.output), of_loss = node.input(0),
                         count = static_cast<float>(node.output.rows())](const Team& team, const Coordinates& at,
                                                                         const auto& row) SICKLE_INLINE_LAMBDA {
    const Softmax softmax(team, row, FirstOfPair{});
    const float scale = of_loss.at<float>(0) / count;
    row.write(to.from(at),
              [&](const auto& runs, int j) { return (softmax.probability(runs.first[j]) - runs.second[j]) * scale; });
  };
  return are_f32(node.input(0)) && for_each_row_pair(plan, node, node.input(1), node.input(2), gradient);
}

// An optimizer's settings are a tensor, since they change with every step.
template <class Settings>
const Settings* settings_in(const Tensor& tensor) {
  return reinterpret_cast<const Settings*>(tensor.data);
}

template <class Settings>
bool holds_settings(const Tensor& tensor) {
  return are_f32(tensor) && tensor.is_dense() && tensor.span_bytes() == sizeof(Settings);
}

struct AdamW {
  float rate, mean_kept, square_kept, epsilon, weight_decay, mean_correction, square_correction;
};

// Also updates the two running moments, which are inputs.
bool plan_adamw_step(Plan& plan, const Node& node) {
  if (!are_float(node.output, node.input(1), node.input(2), node.input(3)) || !holds_settings<AdamW>(node.input(4)))
    return false;
  const FloatView weights(node.input(0));
  const FloatView gradients(node.input(1));
  const FloatView means(node.input(2));
  const FloatView squares(node.input(3));
  const auto step = [=, settings = settings_in<AdamW>(node.input(4))](auto n,
                                                                      const Coordinates& at) SICKLE_INLINE_LAMBDA {
    const AdamW adam = *settings;
    const Run<n> weight = weights.from(at).read<n>();
    const Run<n> gradient = gradients.from(at).read<n>();
    const Run<n> mean = zip<n>([&](float m, float g) { return m * adam.mean_kept + g * (1 - adam.mean_kept); },
                               means.from(at).read<n>(), gradient);
    const Run<n> square =
        zip<n>([&](float v, float g) { return v * adam.square_kept + g * g * (1 - adam.square_kept); },
               squares.from(at).read<n>(), gradient);
    means.from(at).write(0, mean);
    squares.from(at).write(0, square);
    const auto update = [&](float w, float m, float v) {
      const float direction = m * adam.mean_correction / (sycl::sqrt(v * adam.square_correction) + adam.epsilon);
      return w * (1 - adam.rate * adam.weight_decay) - adam.rate * direction;
    };
    return zip<n>(update, weight, mean, square);
  };
  generate_runs(plan, "opt_step_adamw", node.output, have_long_runs(weights, gradients, means, squares), step);
  return true;
}

struct Descent {
  float rate, weight_decay;
};

bool plan_sgd_step(Plan& plan, const Node& node) {
  const auto step = [sgd = settings_in<Descent>(node.input(2))](float weight, float gradient) {
    return weight * (1 - sgd->rate * sgd->weight_decay) - sgd->rate * gradient;
  };
  return holds_settings<Descent>(node.input(2)) &&
         map_values(plan, "opt_step_sgd", step, node.output, node.input(0), node.input(1));
}

constexpr OpRow rows[] = {
    {Op::rms_norm_back, 2, sizeof(float), plan_rms_norm_back},
    {Op::soft_max_back, 2, sizeof(SoftmaxParameters), plan_soft_max_back},
    {Op::cross_entropy_loss, 2, 0, plan_cross_entropy},
    {Op::cross_entropy_loss_back, 3, 0, plan_cross_entropy_back},
    {Op::opt_step_adamw, 5, 0, plan_adamw_step},
    {Op::opt_step_sgd, 3, 0, plan_sgd_step},
};

}  // namespace

OpRows train_ops() { return rows; }

}  // namespace sickle
