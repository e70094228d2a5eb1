#include "kernels/attention/listed_rows.hpp"

#include "kernels/compose.hpp"

namespace sickle {

bool plan_attention_on_gathered_rows(Plan& plan, const Node& node) {
  enum Slot : uint8_t { queries, keys, values, mask, sinks, lists };
  struct Scales {
    float scale, max_bias;
  };
  const int64_t count = node.input(lists).shape[0], sequences = node.output.shape[3];
  const int64_t heads = node.input(keys).shape[2], sharing = node.input(queries).shape[2] / heads;
  const Extents& masks = node.input(mask).shape;
  const int64_t head_bytes = count * (node.input(keys).row_bytes() + node.input(values).row_bytes());
  if (head_bytes == 0 || node.input(values).shape[2] != heads || (masks[3] != 1 && masks[3] != sequences)) return false;

  // A part has whole sequences, or else some heads of one. Those must not need their numbers, for a mask or a slope.
  const int64_t head_step = std::clamp<int64_t>(Plan::scratch_budget / head_bytes, 1, heads);
  const int64_t step = std::clamp<int64_t>(Plan::scratch_budget / head_bytes / heads, 1, sequences);
  if (head_step < heads && (masks[2] != 1 || node.parameters<Scales>().max_bias != 0)) return false;
  const auto room_for = [&](const Tensor& cache) {
    return scratch_tensor(plan, cache, {cache.shape[0], count, head_step, step});
  };
  const Tensor rooms[] = {room_for(node.input(keys)), room_for(node.input(values))};

  const auto plan_part = [&](int64_t first, int64_t first_head) {
    const auto query_heads = [&](const Tensor& tensor, int dimension) {
      return part_of(tensor, dimension, first_head * sharing, head_step * sharing);
    };
    Node part = node;
    part.output = query_heads(part_of(node.output, 3, first, step), 1);
    part.inputs[queries] = query_heads(part_of(node.input(queries), 3, first, step), 2);
    part.inputs[mask] = part_of(node.input(mask), 3, first % masks[3], step);
    if (node.inputs[sinks]) part.inputs[sinks] = query_heads(node.input(sinks), 0);
    part.inputs[lists].reset();
    // Padding has negative numbers, and so is gathered as zeros.
    const Tensor rows = part_of(reshaped(node.input(lists), {count, 1, sequences, 1}), 2, first, step);
    for (const Slot slot : {keys, values}) {
      Tensor cache = part_of(node.input(slot), 2, first_head, head_step);
      cache.strides[3] = 0;
      part.inputs[slot] = reshaped(rooms[slot - keys], {cache.shape[0], count, cache.shape[2], rows.shape[2]});
      if (!plan_op(plan, Op::get_rows, part.input(slot), cache, rows)) return false;
    }
    return plan_node(plan, part);
  };
  for (int64_t first = 0; first < sequences; first += step)
    for (int64_t first_head = 0; first_head < heads; first_head += head_step)
      if (!plan_part(first, first_head)) return false;
  return true;
}

}  // namespace sickle
