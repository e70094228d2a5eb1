// Mamba, RWKV, gated linear attention and the delta rule. In all of them each output channel has a state vector of its
// own, which every token updates and then reads. A few lanes keep that vector in registers through a whole sequence.
#include <bit>
#include <initializer_list>
#include <tuple>

#include "kernels/activations.hpp"
#include "kernels/ops.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

// The op's output is [channels, heads, tokens, sequences], and then the states after the last few tokens, latest first.
struct Recurrence {
  Extents shape;  // of the first part
  int64_t state_size;
  int64_t snapshots = 1;
  bool channels_first = false;  // in the states, which otherwise are [state_size, channels, heads, sequences]
  Tensor initial;
  bool keeps_start = false;  // the state that is output is the one before the first token

  [[nodiscard]] int64_t outputs() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
  [[nodiscard]] int64_t sequence_state() const { return state_size * shape[0] * shape[1]; }
};

struct ScanLayout : Recurrence {
  float* output;
  int lanes;    // for each vector
  bool packed;  // every vector is a whole number of aligned runs
};

// A work-item's part in the scan of one channel: n values of every vector. Those past the end are zero.
template <int n>
class Scan {
 public:
  using Vector = Run<n>;

  const int64_t channel, head, sequence;

  // An idle work-item still takes part in the shuffles.
  SICKLE_INLINE Scan(const Item& item, const ScanLayout& layout, const Coordinates& at, bool idle)
      : channel(at.i0), head(at.i1), sequence(at.i2), item_(item), layout_(layout), idle_(idle) {}

  // These two give a function from token to input, for tensors of [any, heads, tokens, sequences].
  [[nodiscard]] SICKLE_INLINE auto vectors(const Tensor& tensor, int64_t of_head, int64_t of_sequence) const {
    return [this, first = tensor.row(of_head, 0, of_sequence), step = tensor.strides[2],
            is_scalar = tensor.shape[0] == 1](int64_t token) SICKLE_INLINE_LAMBDA {
      const auto* row = reinterpret_cast<const float*>(first + token * step);
      return is_scalar && layout_.state_size > 1 ? Vector{*row} : read(row, 1);
    };
  }

  [[nodiscard]] SICKLE_INLINE auto scalars(const Tensor& tensor) const {
    return [first = address(tensor, {tensor.shape[0] == 1 ? 0 : channel, head, 0, sequence}),
            step = tensor.strides[2]](int64_t token) { return load<float>(first + token * step); };
  }

  [[nodiscard]] SICKLE_INLINE auto vectors(const Tensor& tensor) const { return vectors(tensor, head, sequence); }

  [[nodiscard]] SICKLE_INLINE float dot(const Vector& a, const Vector& b) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < n; ++i) sum += a[i] * b[i];
#pragma unroll
    for (int mask = 1; mask < sub_group_size; mask *= 2)
      if (mask < layout_.lanes) sum += item_.from_lane_xor(sum, mask);
    return sum;
  }

  // state * exp(rate * time), where a scalar rate is the vector's first value.
  [[nodiscard]] SICKLE_INLINE Vector decayed(const Vector& state, const Vector& rate, bool is_scalar,
                                             float time) const {
    if (is_scalar) return zip<n>([factor = fast_exp(rate[0] * time)](float s) { return s * factor; }, state);
    return zip<n>([=](float s, float r) { return s * fast_exp(r * time); }, state, rate);
  }

  // The state of sequence `source`, or zeros if there is none such.
  [[nodiscard]] SICKLE_INLINE Vector initial(int64_t source) const {
    if (source < 0 || source >= layout_.initial.shape[1]) return {};
    return read(reinterpret_cast<const float*>(layout_.initial.row(source)) + state_offset(), state_step());
  }

  // Outputs advance(state, inputs(token)...) for each token.
  template <class Advance, class... Inputs>
  SICKLE_INLINE void run(Vector state, const Advance& advance, const Inputs&... inputs) const {
    const auto [channels, heads, tokens, sequences] = layout_.shape;
    const int64_t whole = layout_.sequence_state();
    const int64_t snapshots = idle_ || layout_.keeps_start ? 0 : layout_.snapshots;
    float* output = layout_.output + (sequence * tokens * heads + head) * channels + channel;
    float* latest = layout_.output + layout_.outputs() + sequence * whole + state_offset();
    if (!idle_ && layout_.keeps_start) write(latest, state_step(), state);
    std::tuple next{inputs(0)...};
    for (int64_t token = 0; token < tokens; ++token) {
      // The next token's inputs load while this one's chain of shuffles runs.
      const std::tuple now = next;
      const int64_t age = tokens - 1 - token;
      if (age > 0) next = {inputs(token + 1)...};
      const float value =
          std::apply([&](const auto&... each) SICKLE_INLINE_LAMBDA { return advance(state, each...); }, now);
      if (!idle_ && column(0) == 0) output[token * heads * channels] = value;
      if (age < snapshots) write(latest + age * sequences * whole, state_step(), state);
    }
  }

 private:
  [[nodiscard]] SICKLE_INLINE int64_t state_step() const { return layout_.channels_first ? layout_.shape[0] : 1; }

  [[nodiscard]] SICKLE_INLINE int64_t state_offset() const {
    return head * layout_.shape[0] * layout_.state_size + channel * (layout_.channels_first ? 1 : layout_.state_size);
  }

  [[nodiscard]] SICKLE_INLINE int column(int i) const {
    return (i / long_run * layout_.lanes + (item_.lane() & (layout_.lanes - 1))) * long_run + i % long_run;
  }

  [[nodiscard]] SICKLE_INLINE bool has(int i) const { return column(i) < static_cast<int>(layout_.state_size); }

  [[nodiscard]] SICKLE_INLINE Vector read(const float* from, int64_t step) const {
    Vector vector{};
    with_run_length(layout_.packed && step == 1, [&](auto length) SICKLE_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < n; i += length)
        if (has(i)) store(&vector[i], load<Run<length>>(from + column(i) * step));
    });
    return vector;
  }

  SICKLE_INLINE void write(float* to, int64_t step, const Vector& vector) const {
    with_run_length(layout_.packed && step == 1, [&](auto length) SICKLE_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < n; i += length)
        if (has(i)) store(to + column(i) * step, load<Run<length>>(&vector[i]));
    });
  }

  const Item& item_;
  const ScanLayout& layout_;
  bool idle_;
};

template <int n, class Rule>
bool launch_scan(Plan& plan, std::string_view name, ScanLayout layout, const Rule& rule) {
  constexpr int group_size = 128;
  const auto lanes = std::bit_ceil<uint64_t>(ceil_div(layout.state_size, n));
  if (std::cmp_greater(lanes, plan.caps().sub_group_size)) return false;
  layout.lanes = static_cast<int>(lanes);
  const Extents channels{layout.shape[0], layout.shape[1], layout.shape[3], 1};
  const int64_t count = channels[0] * channels[1] * channels[2];
  launch<Bounds{group_size}>(
      plan, name, {ceil_div(count * layout.lanes, group_size), group_size},
      [=, indexer = Indexer(channels), shift = std::countr_zero(lanes)](const Item& item) {
        const int64_t index = (int64_t{item.group()} * group_size + item.id()) >> shift;
        rule(Scan<n>(item, layout, indexer.element(sycl::min(index, count - 1)), index >= count));
      });
  return true;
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
  return launch_scan<8>(plan, name_of(node.op), layout, rule) || launch_scan<16>(plan, name_of(node.op), layout, rule);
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
  const Recurrence recurrence{x.shape, b.shape[0], node.parameters<int32_t>(), false, node.input(0)};
  return scan_sequences(plan, node, recurrence, {a, b, c}, [=]<int n>(const Scan<n>& scan) SICKLE_INLINE_LAMBDA {
    const Run<n> rate = scan.vectors(a)(0);
    const auto advance = [&](Run<n>& state, float input, float raw_time, const Run<n>& into,
                             const Run<n>& out_of) SICKLE_INLINE_LAMBDA {
      const float time = softplus(raw_time);
      state = zip<n>([amount = input * time](float s, float weight) { return s + weight * amount; },
                     scan.decayed(state, rate, a.shape[0] == 1, time), into);
      return scan.dot(state, out_of);
    };
    const int64_t group = scan.head / heads_per_group;
    scan.run(scan.initial(ids.at<int32_t>(scan.sequence)), advance, scan.scalars(x), scan.scalars(dt),
             scan.vectors(b, group, scan.sequence), scan.vectors(c, group, scan.sequence));
  });
}

struct DeltaParameters {
  int32_t snapshots;
  int32_t pending;  // tokens of the last run, of which each sequence first replays some
  int32_t keeps_replayed_state;
};

bool plan_gated_delta_net(Plan& plan, const Node& node) {
  const Tensor& q = node.input(0);
  const Tensor& k = node.input(1);
  const Tensor& v = node.input(2);
  const Tensor& gate = node.input(3);
  const Tensor& beta = node.input(4);
  const int64_t size = v.shape[0];
  const auto broadcasts = [&](const Tensor& tensor) {
    return tensor.shape[0] == size && tensor.elements() > 0 && v.shape[3] % tensor.shape[3] == 0;
  };
  if (!broadcasts(q) || !broadcasts(k)) return false;
  const float scale = 1 / sycl::sqrt(static_cast<float>(size));
  const auto parameters = node.parameters<DeltaParameters>();
  const int pending = parameters.pending;
  const Tensor old_k = node.inputs[6].value_or(k);
  const Tensor old_v = node.inputs[7].value_or(v);
  const Tensor old_gate = node.inputs[8].value_or(gate);  // the betas follow, as further tokens
  Tensor old_beta = old_gate;
  old_beta.shape[0] = 1;
  const Tensor replays = node.inputs[9].value_or(Tensor{});
  if (!are_f32(old_k, old_v, old_gate) || (pending > 0 && (replays.type != Type::i32 || !replays.is_dense())))
    return false;
  const Recurrence recurrence{v.shape, size,          parameters.snapshots,
                              false,   node.input(5), parameters.keeps_replayed_state != 0};
  return scan_sequences(
      plan, node, recurrence, {q, k, gate, old_k, old_gate}, [=]<int n>(const Scan<n>& scan) SICKLE_INLINE_LAMBDA {
        const auto advance = [&](Run<n>& state, const Run<n>& query, const Run<n>& key, const Run<n>& rate, float value,
                                 float strength) SICKLE_INLINE_LAMBDA {
          state = scan.decayed(state, rate, gate.shape[0] == 1, 1);
          const float correction = (value - scan.dot(state, key)) * strength;
          state = zip<n>([=](float s, float along) { return s + along * correction; }, state, key);
          return scan.dot(state, query) * scale;
        };
        // Shared heads take turns, while shared sequences come in blocks.
        const auto shared = [&](const Tensor& tensor) SICKLE_INLINE_LAMBDA {
          return scan.vectors(tensor, scan.head % tensor.shape[1], scan.sequence * tensor.shape[3] / v.shape[3]);
        };
        Run<n> state = scan.initial(scan.sequence);
        // The lanes of several sequences shuffle together, so all go through every pending token.
        for (int token = 0; token < pending; ++token) {
          const Run<n> key = shared(old_k)(token);
          Run<n> replayed = state;
          advance(replayed, key, key, scan.vectors(old_gate)(token), scan.scalars(old_v)(token),
                  scan.scalars(old_beta)(pending + token));
          if (token < reinterpret_cast<const int32_t*>(replays.data)[scan.sequence]) state = replayed;
        }
        scan.run(state, advance, shared(q), shared(k), scan.vectors(gate), scan.scalars(v), scan.scalars(beta));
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

template <int n>
SICKLE_INLINE Run<n> remembered(const Run<n>& state, const Run<n>& decay, const Run<n>& key, float value) {
  return zip<n>([=](float s, float kept, float along) { return s * kept + along * value; }, state, decay, key);
}

bool plan_gated_linear_attn(Plan& plan, const Node& node) {
  const auto op = LinearAttention<4>::of(node, {0, 1, 2, 3}, 4, true);
  if (!op) return false;
  const auto& [k, v, q, g] = op->inputs;
  const auto scale = node.parameters<float>();
  return scan_sequences(plan, node, op->recurrence, {k, q, g}, [=]<int n>(const Scan<n>& scan) SICKLE_INLINE_LAMBDA {
    const auto advance = [&](Run<n>& state, const Run<n>& key, float value, const Run<n>& query, const Run<n>& decay)
                             SICKLE_INLINE_LAMBDA {
                               state = remembered(state, decay, key, value);
                               return scan.dot(state, query) * scale;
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
  return scan_sequences(plan, node, op->recurrence, {k, r, w, u}, [=]<int n>(const Scan<n>& scan) SICKLE_INLINE_LAMBDA {
    const Run<n> bonus = scan.vectors(u)(0);
    const auto advance = [&](Run<n>& state, const Run<n>& key, float value, const Run<n>& receptance,
                             const Run<n>& decay) SICKLE_INLINE_LAMBDA {
      const Run<n> seen =
          zip<n>([=](float s, float extra, float along) { return s + extra * along * value; }, state, bonus, key);
      state = remembered(state, decay, key, value);
      return scan.dot(seen, receptance);
    };
    scan.run(scan.initial(scan.sequence), advance, scan.vectors(k), scan.scalars(v), scan.vectors(r), scan.vectors(w));
  });
}

// Besides decaying, the state gains along b what it held along a.
bool plan_rwkv_wkv7(Plan& plan, const Node& node) {
  const auto op = LinearAttention<6>::of(node, {0, 1, 2, 3, 4, 5}, 6, false);
  if (!op) return false;
  const auto& [r, w, k, v, a, b] = op->inputs;
  return scan_sequences(
      plan, node, op->recurrence, {r, w, k, a, b}, [=]<int n>(const Scan<n>& scan) SICKLE_INLINE_LAMBDA {
        const auto advance = [&](Run<n>& state, const Run<n>& receptance, const Run<n>& decay, const Run<n>& key,
                                 float value, const Run<n>& out_of, const Run<n>& into) SICKLE_INLINE_LAMBDA {
          state = zip<n>([held = scan.dot(state, out_of)](float s, float along) { return s + along * held; },
                         remembered(state, decay, key, value), into);
          return scan.dot(state, receptance);
        };
        scan.run(scan.initial(scan.sequence), advance, scan.vectors(r), scan.vectors(w), scan.vectors(k),
                 scan.scalars(v), scan.vectors(a), scan.vectors(b));
      });
}

// Forward substitution, which the chunked delta rule needs. A work-item solves for one column, several rows at a time
// so that its loads do not wait for each other.
bool plan_solve_tri(Plan& plan, const Node& node) {
  constexpr int block = 8;
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  const Tensor& x = node.output;
  if (!are_f32(a, b, x)) return false;
  const int64_t size = x.shape[1];
  for_each(plan, "solve_tri", x.elements() / size,
           [=, indexer = Indexer({x.shape[0], 1, x.shape[2], x.shape[3]})](int64_t index) {
             const Coordinates at = indexer.element(index);
             for (int64_t first = 0; first < size; first += block) {
               const auto row = [&](int i) { return sycl::min(first + i, size - 1); };
               const auto factor = [&](int i, int64_t known) { return a.at<float>(known, row(i), at.i2, at.i3); };
               Run<block> rest;
#pragma unroll
               for (int i = 0; i < block; ++i) rest[i] = b.at<float>(at.i0, row(i), at.i2, at.i3);
               for (int64_t known = 0; known < first; ++known) {
                 const float value = x.at<float>(at.i0, known, at.i2, at.i3);
#pragma unroll
                 for (int i = 0; i < block; ++i) rest[i] -= factor(i, known) * value;
               }
#pragma unroll
               for (int i = 0; i < block; ++i) {
#pragma unroll
                 for (int j = 0; j < i; ++j) rest[i] -= factor(i, row(j)) * rest[j];
                 rest[i] /= factor(i, row(i));
               }
#pragma unroll
               for (int i = 0; i < block; ++i)
                 if (first + i < size) x.at<float>(at.i0, first + i, at.i2, at.i3) = rest[i];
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
