// Ops that rescale each row by a statistic of it.
#include "kernels/norm.hpp"

#include "kernels/alibi.hpp"
#include "kernels/ops.hpp"
#include "kernels/packed_view.hpp"
#include "kernels/pieces.hpp"
#include "kernels/softmax.hpp"
#include "kernels/tasks.hpp"

namespace sickle {
namespace {

struct Normalization {
  Op kind;  // rms_norm, norm or l2_norm
  float epsilon;

  [[nodiscard]] float scale(float sum_of_squares, float inverse_width) const {
    if (kind == Op::l2_norm) return 1 / sycl::fmax(sycl::sqrt(sum_of_squares), epsilon);
    return sycl::rsqrt(sum_of_squares * inverse_width + epsilon);
  }
};

// Of some values. The squares are those of their distances from the mean.
struct Moments {
  float count, mean, squares;

  SICKLE_INLINE Moments(float count, float mean, float squares) : count(count), mean(mean), squares(squares) {}

  SICKLE_INLINE Moments(const Team& team, std::span<const Moments> pieces)
      : count(team.sum(std::ssize(pieces), [&](int64_t i) { return pieces[i].count; })),
        mean(team.sum(std::ssize(pieces), [&](int64_t i) { return pieces[i].count * pieces[i].mean; }) / count),
        squares(team.sum(std::ssize(pieces), [&](int64_t i) {
          return pieces[i].squares + pieces[i].count * (pieces[i].mean - mean) * (pieces[i].mean - mean);
        })) {}
};

template <int n>
struct AffineRuns {
  Run<n> x, weight, bias;
};

// The sum of term(i) for every i below `count`. One running sum would lose a long row's last terms.
SICKLE_INLINE float sum_in_runs(int64_t count, const auto& term) {
  constexpr int64_t run = 256;
  float total = 0;
  for (int64_t first = 0; first < count; first += run) {
    float part = 0;
#pragma nounroll
    for (int64_t i = first; i < sycl::min(first + run, count); ++i) part += term(i);
    total += part;
  }
  return total;
}

bool normalize_rows(Plan& plan, Normalization how, const Tensor& input, const Tensor& output,
                    const Tensor* weight = nullptr, const Tensor* bias = nullptr) {
  if (!are_float(input, output)) return false;
  const int64_t width = output.shape[0];
  const float inverse_width = 1 / static_cast<float>(width);
  if (plan.caps().is_cpu) {
    const FloatView from(input);
    const FloatView to(output);
    const FloatView weights(weight, output.shape);
    const FloatView biases(bias, output.shape);
    for_each_task(plan, name_of(how.kind), output.rows(), [=, rows = Indexer(output.shape)](int64_t row) {
      const Coordinates at = rows.row(row);
      const FloatRow x = from.from(at), w = weights.from(at), b = biases.from(at), y = to.from(at);
      const float mean =
          how.kind == Op::norm ? sum_in_runs(width, [&](int64_t i) { return x.read<1>(i)[0]; }) * inverse_width : 0;
      const auto centred = [&](int64_t i) { return x.read<1>(i)[0] - mean; };
      const float squares = sum_in_runs(width, [&](int64_t i) { return centred(i) * centred(i); });
      const float scale = how.scale(squares, inverse_width);
      for (int64_t i = 0; i < width; ++i)
        y.write(i, Run<1>{centred(i) * scale * w.read_or<1>(i, 1)[0] + b.read_or<1>(i, 0)[0]});
    });
    return true;
  }
  const auto launch_on = [&]<int n>(RunLength<n> length, auto from, auto to, auto weights, auto biases) {
    const auto normalize = [=](const Team& team, const RowPiece<Moments>& piece) SICKLE_INLINE_LAMBDA {
      const Coordinates& at = piece.start;
      const FloatRow x = from.from(at), w = weights.from(at), b = biases.from(at);
      // The weights are read with the row, so that nothing waits for memory after the reduction.
      const HeldRow row(length, team, piece.length, [=](int64_t i) SICKLE_INLINE_LAMBDA {
        return AffineRuns<n>{x.read<n>(i), w.read_or<n>(i, 1), b.read_or<n>(i, 0)};
      });
      const auto moments = [&]() SICKLE_INLINE_LAMBDA {
        const auto count = static_cast<float>(piece.length);
        const float mean =
            how.kind == Op::norm ? row.sum(team, [](const auto& runs, int j) { return runs.x[j]; }) / count : 0;
        return Moments(count, mean,
                       row.sum(team, [&](const auto& runs, int j) { return (runs.x[j] - mean) * (runs.x[j] - mean); }));
      };
      piece.with_summary(team, moments, [&](const Moments& all) {
        const float scale = how.scale(all.squares, inverse_width);
        row.write(to.from(at), [&](const auto& runs, int j) {
          return (runs.x[j] - all.mean) * scale * runs.weight[j] + runs.bias[j];
        });
      });
    };
    for_each_piece<Moments>(plan, name_of(how.kind), output.shape, n, normalize);
  };
  with_views(output.shape, launch_on, &input, &output, weight, bias);
  return true;
}

bool plan_plain_norm(Plan& plan, const Node& node) {
  return normalize_rows(plan, {node.op, node.parameters<float>()}, node.input(0), node.output);
}

struct GroupNorm {
  int32_t groups;
  float epsilon;
};

// Each group of channels is one long row to NORM. The last group may be smaller than the others.
bool plan_group_norm(Plan& plan, const Node& node) {
  const auto [groups, epsilon] = node.parameters<GroupNorm>();
  if (groups <= 0 || !node.input(0).is_dense() || !node.output.is_dense()) return false;
  const Extents& shape = node.output.shape;
  const auto normalize_groups = [&](int64_t first_channel, int64_t channels, int64_t count) {
    const auto as_rows = [&](const Tensor& tensor) {
      const Tensor planes = reshaped(tensor, {shape[0] * shape[1], shape[2], shape[3], 1});
      Tensor rows = reshaped(planes, {planes.shape[0] * channels, count, shape[3], 1});
      rows.data = planes.row(first_channel);
      rows.strides[2] = planes.strides[2];
      return rows;
    };
    return channels == 0 || normalize_rows(plan, {Op::norm, epsilon}, as_rows(node.input(0)), as_rows(node.output));
  };
  const int64_t size = ceil_div(shape[2], groups);
  return normalize_groups(0, size, shape[2] / size) && normalize_groups(shape[2] / size * size, shape[2] % size, 1);
}

bool plan_soft_max(Plan& plan, const Node& node) {
  const Tensor& output = node.output;
  const std::optional<Tensor>& mask = node.inputs[1];
  const std::optional<Tensor>& sink = node.inputs[2];
  if (!are_float(output, node.input(0), mask.value_or(output), sink.value_or(output))) return false;
  const FloatView sinks = sink ? FloatView(*sink) : FloatView();
  const float scale = node.parameters<SoftmaxParameters>().scale;
  const Alibi alibi(node.parameters<SoftmaxParameters>().max_bias, output.shape[2]);
  const auto launch_on = [&]<int n>(RunLength<n> length, auto from, auto to, auto masks) {
    const auto soft_max = [=](const Team& team, const RowPiece<Softmax>& piece) SICKLE_INLINE_LAMBDA {
      const Coordinates& at = piece.start;
      const FloatRow x = from.from(at), bias = masks.from(at);
      const auto biased = [scale, slope = alibi.slope(at.i2)](float value, float by) {
        return value * scale + slope * by;
      };
      const HeldRow row(length, team, piece.length, [=](int64_t i) SICKLE_INLINE_LAMBDA {
        return Pack<Run<n>, 2>{x.read<n>(i), bias.read_or<n>(i, 0)};
      });
      const auto logit = [&](const auto& runs, int j) { return biased(runs[0][j], runs[1][j]); };
      const auto summarize = [&]() SICKLE_INLINE_LAMBDA {
        const float sink =
            piece.number == 0 ? sinks.from({}).read_or<1>(at.i2, Softmax::excluded)[0] : Softmax::excluded;
        return Softmax(team, row, logit, sink);
      };
      piece.with_summary(team, summarize, [&](const Softmax& softmax) {
        row.write(to.from(at), [&](const auto& runs, int j) { return softmax.probability(logit(runs, j)); });
      });
    };
    for_each_piece<Softmax>(plan, "soft_max", output.shape, n, soft_max);
  };
  with_views(output.shape, launch_on, &node.input(0), &output, mask ? &*mask : nullptr);
  return true;
}

constexpr OpRow rows[] = {
    {Op::rms_norm, 1, sizeof(float), plan_plain_norm},
    {Op::norm, 1, sizeof(float), plan_plain_norm},
    {Op::l2_norm, 1, sizeof(float), plan_plain_norm},
    {Op::group_norm, 1, sizeof(GroupNorm), plan_group_norm},
    {Op::soft_max, 3, sizeof(SoftmaxParameters), plan_soft_max},
};

}  // namespace

bool plan_norm(Plan& plan, const Node& norm, const Tensor* weight, const Tensor* bias, const Tensor& output) {
  const auto fits = [&](const Tensor* input) {
    return !input || (is_float(input->type) && (input->shape[0] == output.shape[0] || input->shape[0] == 1) &&
                      can_overwrite(output, *input));
  };
  const bool is_norm = norm.op == Op::rms_norm || norm.op == Op::norm || norm.op == Op::l2_norm;
  return is_norm && norm.output.shape == output.shape && fits(&norm.input(0)) && fits(weight) && fits(bias) &&
         normalize_rows(plan, {norm.op, norm.parameters<float>()}, norm.input(0), output, weight, bias);
}

OpRows norm_ops() { return rows; }

}  // namespace sickle
