// DeepSeek's own ops: the mask of its sparse attention, and the hyper-connections between its residual streams.
#include <limits>

#include "kernels/activations.hpp"
#include "kernels/compose.hpp"

namespace sickle {
namespace {

// Hides all of a mask but the cells that a row picks, and its extra ones. With a table of blocks, a pick stands for the
// cells of its block. A pick whose score is not above minus infinity counts for nothing, nor does a number out of
// range.
bool plan_top_k_mask(Plan& plan, const Node& node) {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  const Tensor& output = node.output;
  const Tensor& picks = node.input(1);
  const Tensor no_numbers{.type = Type::i32};
  const Tensor scores = node.inputs[2].value_or(Tensor{});
  const Tensor blocks = node.inputs[3].value_or(no_numbers);
  const Tensor extras = node.inputs[4].value_or(no_numbers);
  if (!are_float(node.input(0), output) || !are_f32(scores)) return false;
  if (picks.type != Type::i32 || blocks.type != Type::i32 || extras.type != Type::i32) return false;
  const bool has_scores = node.inputs[2].has_value(), has_blocks = node.inputs[3].has_value();
  const int64_t choices = has_blocks ? blocks.shape[1] : has_scores ? scores.shape[0] : output.shape[0];
  const int64_t cells_per_pick = has_blocks ? blocks.shape[0] : 1, picked_cells = picks.shape[0] * cells_per_pick;

  const auto cell_of = [=, members = Divisor(cells_per_pick)](const Coordinates& at) SICKLE_INLINE_LAMBDA {
    if (at.i0 >= picked_cells) return extras.at<int32_t>(at.i0 - picked_cells, at.i1, at.i2, at.i3);
    const auto [number, member] = members.divide(at.i0);
    const int32_t pick = picks.at<int32_t>(number, at.i1, at.i2, at.i3);
    if (pick < 0 || pick >= choices || (has_scores && !(scores.at<float>(pick, at.i1, at.i2, at.i3) > hidden)))
      return -1;
    return has_blocks ? blocks.at<int32_t>(member, pick) : pick;
  };
  const Extents kept{picked_cells + extras.shape[0], output.shape[1], output.shape[2], output.shape[3]};
  map_values(plan, "hide_cells", [] { return hidden; }, output);
  for_each(plan, "top_k_mask", kept[0] * output.rows(),
           [=, places = Indexer(kept), mask = FloatView(node.input(0), output.shape)](int64_t index) {
             Coordinates at = places.element(index);
             at.i0 = cell_of(at);
             if (at.i0 >= 0 && at.i0 < output.shape[0]) store_float(address(output, at), output.type, mask.from(at)[0]);
           });
  return true;
}

struct Sinkhorn {
  float epsilon;
  int32_t iterations;
};

// The matrix that mixes a token's streams: a softmax, then balanced until it is about doubly stochastic. Each of
// four neighbouring lanes has a row.
bool plan_hc_comb(Plan& plan, const Node& node) {
  constexpr int streams = 4;
  constexpr int group_size = 128;
  const Tensor& mixes = node.input(0);
  const Tensor& scales = node.input(1);
  const Tensor& bases = node.input(2);
  const Tensor& output = node.output;
  if (!are_f32(mixes, scales, bases, output) || output.shape[0] != streams || output.shape[1] != streams) return false;
  const auto sinkhorn = node.parameters<Sinkhorn>();
  launch(plan, "dsv4_hc_comb", {ceil_div(output.rows(), group_size), group_size}, [=](const Item& item) {
    const int64_t token = (int64_t{item.group()} * group_size + item.id()) / streams;
    const int row = item.id() % streams;
    const bool is_token = token < output.shape[2];
    float values[streams];
    for (int i = 0; i < streams; ++i) {
      const int place = (2 + row) * streams + i;  // after the weights of the two other ops
      values[i] = is_token ? mixes.at<float>(place, token) * scales.at<float>(2) + bases.at<float>(place) : 0;
    }
    const auto across = [&](auto combine) {
      return combine(combine(values[0], values[2]), combine(values[1], values[3]));
    };
    const float top = across(Max{});
    for (float& value : values) value = fast_exp(value - top);
    const float total = across(Sum{});
    for (float& value : values) value = value / total + sinkhorn.epsilon;
    for (int i = 0; i < sinkhorn.iterations; ++i) {
      const float row_sum = across(Sum{});
      for (float& value : values) {
        if (i > 0) value = fast_divide(value, row_sum + sinkhorn.epsilon);
        value = fast_divide(value, item.reduce_lanes<streams>(value, Sum{}) + sinkhorn.epsilon);
      }
    }
    for (int i = 0; i < streams && is_token; ++i) output.at<float>(i, row, token) = values[i];
  });
  return true;
}

struct StreamMerge {
  float scale;
  int32_t gated;  // each value has a logit of its own in place of its stream's weight
};

bool plan_hc_pre(Plan& plan, const Node& node) {
  const auto merge = node.parameters<StreamMerge>();
  const Tensor& input = node.input(0);
  Tensor shares = node.input(1);
  if (!are_float(input, shares, node.output)) return false;
  if (!merge.gated) {
    shares.shape = {1, shares.shape[0], shares.shape[1], 1};
    shares.strides = {shares.block_bytes, shares.strides[0], shares.strides[1], 0};
  }
  const FloatView streams(input);
  const FloatView weights(shares, input.shape);
  // Releases without the gated form leave the scale zero.
  const float scale = merge.gated || merge.scale != 0 ? merge.scale : 1;
  const auto add = [=](float sum, float x, float weight) {
    return sum + x * scale * (merge.gated ? sigmoid(weight) : weight);
  };
  generate_runs(plan, "dsv4_hc_pre", node.output, have_long_runs(streams, weights),
                [=, count = input.shape[1]](auto n, const Coordinates& at) SICKLE_INLINE_LAMBDA {
                  Run<n> sum{};
                  for (int64_t stream = 0; stream < count; ++stream) {
                    const Coordinates place{at.i0, stream, at.i1, 0};
                    sum = zip<n>(add, sum, streams.from(place).read<n>(), weights.from(place).read<n>());
                  }
                  return sum;
                });
  return true;
}

// Spreads a layer's result over the streams, and adds the streams from before it, mixed if there is a matrix.
bool plan_hc_post(Plan& plan, const Node& node) {
  const Tensor& shares = node.input(2);
  const Tensor matrix = node.inputs[3].value_or(Tensor{});
  if (!are_float(node.input(0), node.input(1), node.output) || !are_f32(shares, matrix)) return false;
  const FloatView results(node.input(0));
  const FloatView streams(node.input(1));
  generate_runs(plan, "dsv4_hc_post", node.output, have_long_runs(results, streams),
                [=](auto n, const Coordinates& at) SICKLE_INLINE_LAMBDA {
                  Run<n> sum{};
                  const auto add = [&](const FloatRow& row, float weight) SICKLE_INLINE_LAMBDA {
                    sum = zip<n>([=](float before, float x) { return before + x * weight; }, sum, row.read<n>());
                  };
                  add(results.from({at.i0, at.i2, 0, 0}), shares.at<float>(at.i1, at.i2));
                  if (!matrix.data) add(streams.from(at), 1);
                  for (int64_t source = 0; source < matrix.shape[1]; ++source)
                    add(streams.from({at.i0, source, at.i2, 0}), matrix.at<float>(at.i1, source, at.i2));
                  return sum;
                });
  return true;
}

constexpr OpRow rows[] = {

    {Op::top_k_mask, 5, 0, plan_top_k_mask},
    {Op::dsv4_hc_comb, 3, sizeof(Sinkhorn), plan_hc_comb},
    {Op::dsv4_hc_pre, 2, sizeof(StreamMerge), plan_hc_pre},
    {Op::dsv4_hc_post, 4, 0, plan_hc_post},
};

}  // namespace

OpRows deepseek_ops() { return rows; }

}  // namespace sickle
