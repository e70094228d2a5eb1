// Mamba, RWKV, gated linear attention and the delta rule, as rules for one scan.
#include <initializer_list>

#include "kernels/activations.hpp"
#include "kernels/ops.hpp"
#include "kernels/scan.hpp"

namespace sickle {
namespace {

using Vector = Scan::Vector;

// A state decays by one factor, or by one for each of its values.
SICKLE_INLINE Vector decayed(const Vector& state, float factor) {
  return zip<Scan::n>([=](float s) { return s * factor; }, state);
}

SICKLE_INLINE Vector decayed(const Vector& state, const Vector& factors) {
  return zip<Scan::n>(std::multiplies{}, state, factors);
}

SICKLE_INLINE Vector plus_multiple(const Vector& state, const Vector& along, float amount) {
  return zip<Scan::n>([=](float s, float value) { return s + value * amount; }, state, along);
}

// Calls use(std::true_type) if a tensor has one value for each head, and use(std::false_type) if it has a vector.
template <class Use>
bool with_is_scalar(const Tensor& rates, const Use& use) {
  return rates.shape[0] == 1 ? use(std::true_type{}) : use(std::false_type{});
}

// Runs rule(Scan), which reads `vectors` as such.
template <class Rule>
bool scan_sequences(Plan& plan, const Node& node, const Recurrence& recurrence, std::initializer_list<Tensor> vectors,
                    const Rule& rule) {
  const Tensor& output = node.output;
  const int64_t whole = recurrence.sequence_state();
  const auto floats = std::span(node.inputs).first(6);  // after them come only Mamba's ids or RWKV's state
  if (std::ranges::any_of(floats, [](const auto& input) { return input && !are_f32(*input); })) return false;
  if (!are_f32(output, recurrence.initial)) return false;
  if (!output.is_dense() || !recurrence.initial.is_dense() || whole == 0 || recurrence.outputs() == 0) return false;
  if (output.elements() != recurrence.outputs() + recurrence.snapshots * recurrence.shape[3] * whole) return false;
  if (!std::ranges::all_of(vectors, &Tensor::has_dense_rows)) return false;

  ScanLayout layout{recurrence, reinterpret_cast<float*>(output.data)};
  layout.initial = reshaped(recurrence.initial, {whole, recurrence.initial.elements() / whole, 1, 1});
  const auto is_packed = [](const Tensor& tensor) {
    return tensor.shape[0] == 1 || tensor.rows_aligned_to(sizeof(Run<long_run>));
  };
  layout.packed = recurrence.state_size % long_run == 0 && recurrence.outputs() % long_run == 0 &&
                  is_packed(reshaped(output, {output.elements(), 1, 1, 1})) && is_packed(layout.initial) &&
                  std::ranges::all_of(vectors, is_packed);
  return launch_scan(plan, name_of(node.op), layout, rule);
}

// A tensor of [any, heads] as an input that every token and sequence shares.
Tensor for_every_token(Tensor tensor) {
  tensor.strides[2] = tensor.strides[3] = 0;
  return tensor;
}

bool plan_ssm_scan(Plan& plan, const Node& node) {
  const Tensor& x = node.input(1);
  Tensor dt = node.input(2);
  dt.shape = {1, dt.shape[0], dt.shape[1], dt.shape[2]};
  dt.strides = {dt.block_bytes, dt.strides[0], dt.strides[1], dt.strides[2]};
  const Tensor a = for_every_token(node.input(3));
  const Tensor& b = node.input(4);
  const Tensor& c = node.input(5);
  const Tensor& ids = node.input(6);
  if (ids.type != Type::i32 || b.shape[1] == 0 || x.shape[1] % b.shape[1] != 0) return false;
  const Divisor heads_per_group(x.shape[1] / b.shape[1]);
  const Recurrence recurrence{.shape = x.shape,
                              .state_size = b.shape[0],
                              .snapshots = node.parameters<int32_t>(),
                              .initial = node.input(0),
                              .sharing_heads = heads_per_group.value()};
  return with_is_scalar(a, [&]<bool is_scalar>(std::bool_constant<is_scalar>) {
    return scan_sequences(plan, node, recurrence, {a, b, c}, [=](const Scan& scan) SICKLE_INLINE_LAMBDA {
      const Vector rate = is_scalar ? Vector{scan.scalars(a)(0)} : scan.vectors(a)(0);
      const auto advance = [&](Vector& state, float input, float time, const Vector& into,
                               const Vector& out_of) SICKLE_INLINE_LAMBDA {
        const auto factor = [=](float of) { return fast_exp(of * time); };
        state = is_scalar ? decayed(state, factor(rate[0])) : decayed(state, zip<Scan::n>(factor, rate));
        state = plus_multiple(state, into, input * time);
        return Scan::share(state, out_of);
      };
      const int64_t group = scan.head / heads_per_group;
      scan.run(scan.initial(ids.at<int32_t>(scan.sequence)), advance, scan.scalars(x),
               scan.scalars(dt, [](float raw) { return softplus(raw); }), scan.vectors(b, group, scan.sequence),
               scan.vectors(c, group, scan.sequence));
    });
  });
}

struct DeltaParameters {
  int32_t snapshots;
  int32_t pending;  // tokens of the last run, of which each sequence first replays some
  int32_t keeps_replayed_state;
};

// Shared heads take turns, while shared sequences come in blocks.
struct SharedVectors {
  Tensor tensor;
  Divisor heads, block;

  SharedVectors(const Tensor& own, const Tensor& values)
      : tensor(own), heads(own.shape[1]), block(values.shape[3] / Divisor(own.shape[3])) {}

  [[nodiscard]] SICKLE_INLINE auto of(const Scan& scan) const {
    return scan.vectors(tensor, scan.head % heads, scan.sequence / block);
  }
};

bool plan_gated_delta_net(Plan& plan, const Node& node) {
  const Tensor& v = node.input(2);
  const SharedVectors q(node.input(0), v), k(node.input(1), v), old_k(node.inputs[6].value_or(k.tensor), v);
  const Tensor& gate = node.input(3);
  const Tensor& beta = node.input(4);
  const int64_t size = v.shape[0];
  const auto broadcasts = [&](const Tensor& tensor) {
    return tensor.shape[0] == size && tensor.elements() > 0 && v.shape[3] % tensor.shape[3] == 0;
  };
  if (!broadcasts(q.tensor) || !broadcasts(k.tensor)) return false;
  const float scale = 1 / sycl::sqrt(static_cast<float>(size));
  const auto parameters = node.parameters<DeltaParameters>();
  const int pending = parameters.pending;

  const Tensor old_v = node.inputs[7].value_or(v);
  const Tensor old_gate = node.inputs[8].value_or(gate);  // the betas follow, as further tokens
  Tensor old_beta = old_gate;
  old_beta.shape[0] = 1;
  const Tensor replays = node.inputs[9].value_or(Tensor{});
  if (!are_f32(old_k.tensor, old_v, old_gate) || (pending > 0 && (replays.type != Type::i32 || !replays.is_dense())))
    return false;
  const Recurrence recurrence{v.shape, size,          parameters.snapshots,
                              false,   node.input(5), parameters.keeps_replayed_state != 0};
  return with_is_scalar(gate, [&]<bool is_scalar>(std::bool_constant<is_scalar>) {
    const auto rule = [=](const Scan& scan) SICKLE_INLINE_LAMBDA {
      const auto advance = [&](Vector& state, const Vector& query, const Vector& key, const auto& decay, float value,
                               float strength) SICKLE_INLINE_LAMBDA {
        state = decayed(state, decay);
        state = plus_multiple(state, key, (value - scan.dot(state, key)) * strength);
        return Scan::share(state, query) * scale;
      };
      const auto decays = [&](const Tensor& tensor) SICKLE_INLINE_LAMBDA {
        const auto factor = [](float rate) { return fast_exp(rate); };
        if constexpr (is_scalar)
          return scan.scalars(tensor, factor);
        else
          return scan.vectors(tensor, scan.head, scan.sequence, factor);
      };
      Vector state = scan.initial(scan.sequence);
      const int replayed =
          pending > 0 ? sycl::min(pending, reinterpret_cast<const int32_t*>(replays.data)[scan.sequence]) : 0;
#pragma nounroll
      for (int token = 0; token < replayed; ++token) {
        const Vector key = old_k.of(scan)(token);
        advance(state, key, key, decays(old_gate)(token), scan.scalars(old_v)(token),
                scan.scalars(old_beta)(pending + token));
      }
      scan.run(state, advance, q.of(scan), k.of(scan), decays(gate), scan.scalars(v), scan.scalars(beta));
    };
    return scan_sequences(plan, node, recurrence, {q.tensor, k.tensor, gate, old_k.tensor, old_gate}, rule);
  });
}

// RWKV and gated linear attention take dense inputs with the sequences end to end. Their last input is the state.
template <size_t count>
struct LinearAttention {
  Recurrence recurrence;
  std::array<Tensor, count> inputs;

  static std::optional<LinearAttention> of(const Node& node, const std::array<int, count>& slots, int state_slot,
                                           bool channels_first) {
    const Tensor& state = node.input(state_slot);
    const auto [size, heads, tokens, batches] = node.input(1).shape;
    const int64_t sequences = state.shape[1];
    if (sequences == 0 || tokens % sequences != 0) return std::nullopt;
    LinearAttention op{{{size, heads, tokens / sequences, sequences}, size, 1, channels_first, state}};
    for (size_t i = 0; i < count; ++i) {
      const Tensor& input = node.input(slots[i]);
      if (!input.is_dense() || input.elements() != op.recurrence.outputs()) return std::nullopt;
      op.inputs[i] = reshaped(input, op.recurrence.shape);
    }
    return op;
  }
};

SICKLE_INLINE Vector remembered(const Vector& state, const Vector& decay, const Vector& key, float value) {
  return zip<Scan::n>([=](float s, float kept, float along) { return s * kept + along * value; }, state, decay, key);
}

bool plan_gated_linear_attn(Plan& plan, const Node& node) {
  const auto op = LinearAttention<4>::of(node, {0, 1, 2, 3}, 4, true);
  if (!op) return false;
  const auto& [k, v, q, g] = op->inputs;
  const auto scale = node.parameters<float>();
  return scan_sequences(plan, node, op->recurrence, {k, q, g}, [=](const Scan& scan) SICKLE_INLINE_LAMBDA {
    const auto advance = [&](Vector& state, const Vector& key, float value, const Vector& query, const Vector& decay)
                             SICKLE_INLINE_LAMBDA {
                               state = remembered(state, decay, key, value);
                               return Scan::share(state, query) * scale;
                             };
    scan.run(scan.initial(scan.sequence), advance, scan.vectors(k), scan.scalars(v), scan.vectors(q), scan.vectors(g));
  });
}

// A token reads the state from before it, and its own key and value with a bonus.
bool plan_rwkv_wkv6(Plan& plan, const Node& node) {
  const auto op = LinearAttention<4>::of(node, {0, 1, 2, 4}, 5, true);
  const Extents& keys = node.input(0).shape;
  if (!op || !node.input(3).is_dense() || node.input(3).elements() != keys[0] * keys[1]) return false;
  const auto& [k, v, r, w] = op->inputs;
  const Tensor u = for_every_token(reshaped(node.input(3), {keys[0], keys[1], 1, 1}));
  return scan_sequences(plan, node, op->recurrence, {k, r, w, u}, [=](const Scan& scan) SICKLE_INLINE_LAMBDA {
    const Vector bonus = scan.vectors(u)(0);
    const auto advance = [&](Vector& state, const Vector& key, float value, const Vector& receptance,
                             const Vector& decay) SICKLE_INLINE_LAMBDA {
      const Vector seen =
          zip<Scan::n>([=](float s, float extra, float along) { return s + extra * along * value; }, state, bonus, key);
      state = remembered(state, decay, key, value);
      return Scan::share(seen, receptance);
    };
    scan.run(scan.initial(scan.sequence), advance, scan.vectors(k), scan.scalars(v), scan.vectors(r), scan.vectors(w));
  });
}

// Besides decaying, the state gains along b what it held along a.
bool plan_rwkv_wkv7(Plan& plan, const Node& node) {
  const auto op = LinearAttention<6>::of(node, {0, 1, 2, 3, 4, 5}, 6, false);
  if (!op) return false;
  const auto& [r, w, k, v, a, b] = op->inputs;
  return scan_sequences(plan, node, op->recurrence, {r, w, k, a, b}, [=](const Scan& scan) SICKLE_INLINE_LAMBDA {
    const auto advance = [&](Vector& state, const Vector& receptance, const Vector& decay, const Vector& key,
                             float value, const Vector& out_of, const Vector& into) SICKLE_INLINE_LAMBDA {
      state = plus_multiple(remembered(state, decay, key, value), into, scan.dot(state, out_of));
      return Scan::share(state, receptance);
    };
    scan.run(scan.initial(scan.sequence), advance, scan.vectors(r), scan.vectors(w), scan.vectors(k), scan.scalars(v),
             scan.vectors(a), scan.vectors(b));
  });
}

// Forward substitution, which the chunked delta rule needs. A few lanes solve for one column, a block of rows at a time
// so that their loads do not wait for each other.
bool plan_solve_tri(Plan& plan, const Node& node) {
  constexpr int block = 8, group_size = 128;
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  const Tensor& x = node.output;
  if (!are_f32(a, b, x) || x.shape[1] > INT32_MAX - block) return false;
  const auto size = static_cast<int>(x.shape[1]);
  const int64_t columns = x.elements() / size;
  const Indexer indexer({x.shape[0], 1, x.shape[2], x.shape[3]});
  const Grid grid{ceil_div(columns * block, group_size), group_size};
  for_each_group<Bounds{group_size, 4}>(plan, "solve_tri", grid, [=](const Item& item, int64_t group) {
    const int64_t column = (group * group_size + item.id()) / block;
    const Coordinates at = indexer.element(sycl::min(column, columns - 1));
    const int lane = item.id() % block;
    for (int first = 0; first < size; first += block) {
      const auto row = [&](int i) { return sycl::min(first + i, size - 1); };
      const auto factor = [&](int i, int known) { return a.at<float>(known, row(i), at.i2, at.i3); };
      // A lane has one row of the block's triangle, and reads back only the solutions that it wrote.
      Run<block> triangle;
#pragma unroll
      for (int j = 0; j < block; ++j) triangle[j] = factor(lane, row(j));
      const float inverse = 1 / factor(lane, row(lane));
      float rest = b.at<float>(at.i0, row(lane), at.i2, at.i3);
      Run<block> sums{};
#pragma unroll 2
      for (int known = lane; known < first; known += block) {
        const float value = x.at<float>(at.i0, known, at.i2, at.i3);
#pragma unroll
        for (int i = 0; i < block; ++i) sums[i] += factor(i, known) * value;
      }
#pragma unroll
      for (int i = 0; i < block; ++i)
        if (const float sum = item.reduce_lanes<block>(sums[i], Sum{}); i == lane) rest -= sum;
#pragma unroll
      for (int j = 0; j < block - 1; ++j)
        if (const float solved = item.from_lane(rest * inverse, item.lane() - lane + j); j < lane)
          rest -= triangle[j] * solved;
      if (column < columns && first + lane < size) x.at<float>(at.i0, first + lane, at.i2, at.i3) = rest * inverse;
    }
  });
  return true;
}

constexpr OpRow rows[] = {
    {Op::ssm_scan, 7, sizeof(int32_t), plan_ssm_scan},
    {Op::gated_delta_net, 10, sizeof(DeltaParameters), plan_gated_delta_net},
    {Op::gated_linear_attn, 5, sizeof(float), plan_gated_linear_attn},
    {Op::rwkv_wkv6, 6, 0, plan_rwkv_wkv6},
    {Op::rwkv_wkv7, 7, 0, plan_rwkv_wkv7},
    {Op::solve_tri, 2, 0, plan_solve_tri},
};

}  // namespace

OpRows recurrent_ops() { return rows; }

}  // namespace sickle
