// Ops that put values in other places, or make them from their place alone.
#include <limits>

#include "kernels/ops.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

using WideBlock = Words<4>;

template <class Block>
SICKLE_INLINE void copy_or_clear(std::byte* to, const std::byte* from) {
  store(to, from ? load<Block>(from) : Block{});
}

// Fills each block of `output`, whatever its type, from the address that source(Coordinates) gives. Null gives zeros.
template <class Source>
bool rearrange(Plan& plan, std::string_view name, const Tensor& output, const Source& source) {
  if (output.block_size != 1) return false;
  for_each(plan, name, output.elements(), [=, indexer = Indexer(output.shape)](int64_t index) {
    const Coordinates at = indexer.element(index);
    const std::byte* from = source(at);
    std::byte* to = address(output, at);
    switch (output.block_bytes) {
      case sizeof(WideBlock): copy_or_clear<WideBlock>(to, from); break;
      case sizeof(uint32_t): copy_or_clear<uint32_t>(to, from); break;
      case sizeof(uint16_t): copy_or_clear<uint16_t>(to, from); break;
      default:
        for (int i = 0; i < output.block_bytes; ++i) to[i] = from ? from[i] : std::byte{};
    }
  });
  return true;
}

// Recasts tensors whose rows move whole, so that each element is one block, and a wide one if all of them allow it.
template <class... Tensors>
void use_widest_blocks(Tensors&... tensors) {
  constexpr int wide = sizeof(WideBlock);
  const bool widen =
      ((tensors.has_dense_rows() && tensors.rows_aligned_to(wide) && tensors.row_bytes() % wide == 0) && ...);
  for (Tensor* tensor : {&tensors...}) {
    tensor->shape[0] = widen ? tensor->row_bytes() / wide : tensor->shape[0] / tensor->block_size;
    tensor->block_size = 1;
    if (widen) tensor->strides[0] = tensor->block_bytes = wide;
  }
}

bool copy_blocks(Plan& plan, std::string_view name, Tensor output, Tensor input) {
  if (input.type != output.type) return false;
  use_widest_blocks(output, input);
  return rearrange(plan, name, output, [=](const Coordinates& at) { return address(input, at); });
}

SICKLE_INLINE const std::byte* address_if_inside(const Tensor& tensor, const Coordinates& at) {
  const auto below = [](int64_t i, int64_t end) { return static_cast<uint64_t>(i) < static_cast<uint64_t>(end); };
  const Extents& shape = tensor.shape;
  const bool inside =
      below(at.i0, shape[0]) && below(at.i1, shape[1]) && below(at.i2, shape[2]) && below(at.i3, shape[3]);
  return inside ? address(tensor, at) : nullptr;
}

SICKLE_INLINE Coordinates moved_back(const Coordinates& at, const Extents& by) {
  return {at.i0 - by[0], at.i1 - by[1], at.i2 - by[2], at.i3 - by[3]};
}

// Tiles the output with the input, one of whose copies starts at `origin`.
bool tile_with(Plan& plan, std::string_view name, Tensor output, Tensor input, Extents origin) {
  if (input.elements() == 0) return false;
  if (origin[0] == 0) use_widest_blocks(output, input);
  std::array<Divisor, 4> periods{Divisor(), Divisor(), Divisor(), Divisor()};
  for (size_t d = 0; d < origin.size(); ++d) {
    periods[d] = Divisor(input.shape[d]);
    origin[d] %= input.shape[d];
    if (origin[d] > 0) origin[d] -= input.shape[d];  // so that no dividend is negative
  }
  return rearrange(plan, name, output, [=](const Coordinates& place) {
    const Coordinates at = moved_back(place, origin);
    return address(input, {at.i0 % periods[0], at.i1 % periods[1], at.i2 % periods[2], at.i3 % periods[3]});
  });
}

bool plan_repeat(Plan& plan, const Node& node) { return tile_with(plan, "repeat", node.output, node.input(0), {}); }

using Shifts = std::array<int32_t, 4>;

bool plan_roll(Plan& plan, const Node& node) {
  const auto shifts = node.parameters<Shifts>();
  return tile_with(plan, "roll", node.output, node.input(0), {shifts[0], shifts[1], shifts[2], shifts[3]});
}

struct Margins {
  int32_t before, after;
};

struct Padding {
  Margins margins[4];
  int32_t circular;
};

bool plan_pad(Plan& plan, const Node& node) {
  const auto [margins, circular] = node.parameters<Padding>();
  const Extents origin{margins[0].before, margins[1].before, margins[2].before, margins[3].before};
  if (circular) return tile_with(plan, "pad", node.output, node.input(0), origin);
  return rearrange(plan, "pad", node.output, [origin, input = node.input(0)](const Coordinates& at) {
    return address_if_inside(input, moved_back(at, origin));
  });
}

bool plan_pad_reflect(Plan& plan, const Node& node) {
  const Tensor& input = node.input(0);
  const auto margins = node.parameters<Margins>();
  const int64_t last = input.shape[0] - 1;
  if (std::min(margins.before, margins.after) < 0 || std::max(margins.before, margins.after) > last) return false;
  return rearrange(plan, "pad_reflect_1d", node.output, [=](Coordinates at) {
    at.i0 = last - sycl::abs(last - sycl::abs(at.i0 - margins.before));
    return address(input, at);
  });
}

bool plan_concat(Plan& plan, const Node& node) {
  const auto dimension = node.parameters<uint32_t>();
  Tensor output = node.output;
  Tensor first = node.input(0);
  Tensor second = node.input(1);
  if (dimension >= output.shape.size() || first.type != output.type || second.type != output.type) return false;
  use_widest_blocks(output, first, second);
  Extents origin{};
  origin[dimension] = first.shape[dimension];
  return rearrange(plan, "concat", output, [=](const Coordinates& at) -> const std::byte* {
    const std::byte* in_first = address_if_inside(first, at);
    return in_first ? in_first : address(second, moved_back(at, origin));
  });
}

bool plan_diag(Plan& plan, const Node& node) {
  return rearrange(plan, "diag", node.output, [input = node.input(0)](const Coordinates& at) {
    return at.i0 == at.i1 ? address(input, {at.i0, 0, at.i2, at.i3}) : nullptr;
  });
}

// Keeps the diagonals from `lowest` to `highest`, where the main one is zero and those right of it are positive.
bool keep_band(Plan& plan, const Node& node, int64_t lowest, int64_t highest, float elsewhere) {
  const Tensor& input = node.input(0);
  if (!are_float(input, node.output)) return false;
  const FloatView from(input);
  const auto band = [=]<int n>(RunLength<n>, const Coordinates& at) SICKLE_INLINE_LAMBDA {
    const int64_t first = at.i0 - at.i1;
    Run<n> run = first + n > lowest && first <= highest ? from.from(at).read<n>() : Run<n>{};
#pragma unroll
    for (int i = 0; i < n; ++i)
      if (first + i < lowest || first + i > highest) run[i] = elsewhere;
    return run;
  };
  generate_runs(plan, name_of(node.op), node.output, from.has_long_runs(), band);
  return true;
}

enum class Triangle : int32_t { upper_with_diagonal, upper, lower_with_diagonal, lower };

bool plan_tri(Plan& plan, const Node& node) {
  switch (node.parameters<Triangle>()) {
    case Triangle::upper_with_diagonal: return keep_band(plan, node, 0, INT64_MAX, 0);
    case Triangle::upper: return keep_band(plan, node, 1, INT64_MAX, 0);
    case Triangle::lower_with_diagonal: return keep_band(plan, node, INT64_MIN, 0, 0);
    case Triangle::lower: return keep_band(plan, node, INT64_MIN, -1, 0);
    default: return false;
  }
}

bool plan_diag_mask(Plan& plan, const Node& node) {
  const float masked = node.op == Op::diag_mask_inf ? -std::numeric_limits<float>::infinity() : 0;
  return keep_band(plan, node, INT64_MIN, node.parameters<int32_t>(), masked);
}

// The part of its output that ACC or SET changes, in bytes.
struct Inset {
  uint32_t strides[3], offset, in_place;
};

bool has_distinct_places(const Tensor& tensor) {
  const Tensor sorted = in_memory_order(tensor);
  int64_t span = sorted.block_bytes;
  for (size_t d = 0; d < sorted.shape.size(); ++d) {
    if (sorted.shape[d] > 1 && sorted.strides[d] < span) return false;
    span += (sorted.shape[d] - 1) * sorted.strides[d];
  }
  return true;
}

// ACC and SET.
bool plan_inset(Plan& plan, const Node& node) {
  const Tensor& output = node.output;
  const Tensor& values = node.input(1);
  const auto inset = node.parameters<Inset>();
  Tensor part = output;
  part.data += inset.offset;
  part.shape = values.shape;
  part.strides = {output.block_bytes, inset.strides[0], inset.strides[1], inset.strides[2]};
  if (!output.is_dense() || output.block_size != 1) return false;
  if (node.input(0) != output && !copy_blocks(plan, name_of(node.op), output, node.input(0))) return false;
  if (values.elements() == 0) return true;
  if (inset.offset + part.span_bytes() > output.span_bytes()) return false;
  if (!part.rows_aligned_to(part.block_bytes) || !has_distinct_places(part)) return false;
  return node.op == Op::set ? copy_blocks(plan, "set", part, values)
                            : map_values(plan, "acc", Sum{}, part, part, values);
}

struct WindowGrid {
  int32_t across, down, side;
};

// [channels, width, height] to [channels, side, side, windows], with zeros past the edges.
bool plan_win_part(Plan& plan, const Node& node) {
  const auto grid = node.parameters<WindowGrid>();
  return rearrange(plan, "win_part", node.output,
                   [input = node.input(0), across = Divisor(grid.across), side = grid.side](const Coordinates& at) {
                     const auto [y, x] = across.divide(at.i3);
                     return address_if_inside(input, {at.i0, x * side + at.i1, y * side + at.i2, 0});
                   });
}

bool plan_win_unpart(Plan& plan, const Node& node) {
  const Divisor side(node.parameters<int32_t>());
  const int64_t across = ceil_div(node.output.shape[1], side.value());
  return rearrange(plan, "win_unpart", node.output, [=, input = node.input(0)](const Coordinates& at) {
    const Divisor::Result x = side.divide(at.i1);
    const Divisor::Result y = side.divide(at.i2);
    return address_if_inside(input, {at.i0, x.remainder, y.remainder, y.quotient * across + x.quotient});
  });
}

// For each query and key, the embedding of the distance between them.
bool plan_get_rel_pos(Plan& plan, const Node& node) {
  const Tensor& table = node.input(0);
  return table.type == node.output.type &&
         rearrange(plan, "get_rel_pos", node.output,
                   [table, last_key = node.output.shape[1] - 1](const Coordinates& at) {
                     return address_if_inside(table, {at.i0, at.i2 - at.i1 + last_key, 0, 0});
                   });
}

// Keys lie on a square. Each score gains one term for its key's column and one for its key's row.
bool plan_add_rel_pos(Plan& plan, const Node& node) {
  const Tensor& scores = node.input(0);
  const Tensor& by_column = node.input(1);
  const Tensor& by_row = node.input(2);
  if (!are_f32(scores, by_column, by_row, node.output)) return false;
  generate(plan, "add_rel_pos", node.output,
           [=, keys = Divisor(by_row.shape[0]), queries = Divisor(by_row.shape[1])](const Coordinates& at) {
             const auto [key_y, key_x] = keys.divide(at.i0);
             const auto [y, x] = queries.divide(at.i1);
             return load<float>(address(scores, at)) + by_column.at<float>(key_x, x, y, at.i2) +
                    by_row.at<float>(key_y, x, y, at.i2);
           });
  return true;
}

struct Range {
  float start, stop, step;
};

bool plan_arange(Plan& plan, const Node& node) {
  if (!are_float(node.output)) return false;
  generate(plan, "arange", node.output, [range = node.parameters<Range>()](const Coordinates& at) {
    return range.start + range.step * static_cast<float>(at.i0);
  });
  return true;
}

struct Timesteps {
  int32_t width, max_period;
};

// Cosines at falling frequencies, then the sines, then a zero if the width is odd.
bool plan_timestep_embedding(Plan& plan, const Node& node) {
  const Tensor& times = node.input(0);
  if (!are_f32(times, node.output)) return false;
  const auto parameters = node.parameters<Timesteps>();
  const int64_t half = parameters.width / 2;
  const float log_period = sycl::log(static_cast<float>(parameters.max_period));
  generate(plan, "timestep_embedding", node.output, [=](const Coordinates& at) {
    if (at.i0 >= 2 * half) return 0.f;
    const auto pair = static_cast<float>(at.i0 < half ? at.i0 : at.i0 - half);
    const float angle = times.at<float>(at.i1) * sycl::exp(-log_period * pair / static_cast<float>(half));
    return at.i0 < half ? sycl::cos(angle) : sycl::sin(angle);
  });
  return true;
}

constexpr OpRow rows[] = {
    {Op::repeat, 1, 0, plan_repeat},
    {Op::roll, 1, sizeof(Shifts), plan_roll},
    {Op::pad, 1, sizeof(Padding), plan_pad},
    {Op::pad_reflect_1d, 1, sizeof(Margins), plan_pad_reflect},
    {Op::concat, 2, sizeof(uint32_t), plan_concat},
    {Op::diag, 1, 0, plan_diag},
    {Op::tri, 1, sizeof(Triangle), plan_tri},
    {Op::diag_mask_inf, 1, sizeof(int32_t), plan_diag_mask},
    {Op::diag_mask_zero, 1, sizeof(int32_t), plan_diag_mask},
    {Op::acc, 2, sizeof(Inset), plan_inset},
    {Op::set, 2, sizeof(Inset), plan_inset},
    {Op::win_part, 1, sizeof(WindowGrid), plan_win_part},
    {Op::win_unpart, 1, sizeof(int32_t), plan_win_unpart},
    {Op::get_rel_pos, 1, 0, plan_get_rel_pos},
    {Op::add_rel_pos, 3, sizeof(int32_t), plan_add_rel_pos},
    {Op::arange, 0, sizeof(Range), plan_arange},
    {Op::timestep_embedding, 1, sizeof(Timesteps), plan_timestep_embedding},
};

}  // namespace

OpRows layout_ops() { return rows; }

}  // namespace sickle
