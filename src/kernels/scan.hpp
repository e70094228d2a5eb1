// The kernel of the recurrent ops. Each output channel has a state vector of its own, which every token updates and
// then reads. A few lanes keep that vector in registers through a whole sequence. A work-group has channels that read
// the same input vectors, and brings some tokens' inputs at a time into local memory, so that the chain from token to
// token never waits for global memory.
#pragma once

#include <bit>
#include <functional>
#include <tuple>
#include <utility>

#include "device/async_copy.hpp"
#include "kernels/runs.hpp"

namespace sickle {

// The op's output is [channels, heads, tokens, sequences], and then the states after the last few tokens, latest first.
struct Recurrence {
  Extents shape;  // of the first part
  int64_t state_size;
  int64_t snapshots = 1;
  bool channels_first = false;  // in the states, which otherwise are [state_size, channels, heads, sequences]
  Tensor initial;
  bool keeps_start = false;   // the state that is output is the one before the first token
  int64_t sharing_heads = 1;  // consecutive heads whose tokens have the same vectors

  [[nodiscard]] int64_t outputs() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
  [[nodiscard]] int64_t sequence_state() const { return state_size * shape[0] * shape[1]; }
};

struct ScanLayout : Recurrence {
  float* output;
  bool packed;    // every vector is a whole number of aligned runs
  int lane_bits;  // a vector has two to this power of lanes
  int local_floats;
};

// A work-item's part in the scan of one channel: n values of every vector. Those past the end are zero.
class Scan {
 public:
  static constexpr int n = 16, max_lanes = 16, group_size = 128;
  using Vector = Run<n>;

  const int64_t channel, head, sequence;

  // An idle work-item still takes part in all that is collective.
  SICKLE_INLINE Scan(const Item& item, const ScanLayout& layout, const Coordinates& at, bool idle, bool has_one_token)
      : channel(at.i0),
        head(at.i1),
        sequence(at.i2),
        item_(item),
        layout_(layout),
        idle_(idle),
        has_one_token_(has_one_token) {}

  // Room in local memory for one input of some tokens.
  struct Slots {
    float* first;
    int pitch;
  };

  // The two kinds of input. Each can be read for one token from global memory, or staged for several: by `fetch`, and
  // then, once all inputs are under way, by `place`.
  template <class Map>
  struct Vectors {
    const Scan& scan;
    const std::byte* start;
    int64_t step;
    Map map;

    [[nodiscard]] SICKLE_INLINE const float* row(int64_t token) const {
      return reinterpret_cast<const float*>(start + token * step);
    }
    SICKLE_INLINE Vector operator()(int64_t token) const { return zip<n>(map, scan.read(row(token), 1)); }
    [[nodiscard]] SICKLE_INLINE int floats() const { return n * scan.lanes(); }

    // Calls use(place in the slots, token, column) for this work-item's runs.
    template <class Use>
    SICKLE_INLINE void each_run(const Slots& slots, int count, const Use& use) const {
      const int units = floats() / long_run, column = (scan.item_.id() & (units - 1)) * long_run;
#pragma nounroll
      for (int token = scan.item_.id() / units; token < count; token += group_size / units)
        use(slots.first + token * slots.pitch + column, token, column);
    }

    SICKLE_INLINE void fetch(const Slots& slots, int64_t first, int count) const {
      const auto size = static_cast<int>(scan.layout_.state_size);
      each_run(slots, count, [&](float* to, int token, int column) SICKLE_INLINE_LAMBDA {
        const float* from = row(first + token) + column;
        if (scan.layout_.packed && column < size) {
          start_copy(reinterpret_cast<std::byte*>(to), reinterpret_cast<const std::byte*>(from));
        } else {
#pragma nounroll
          for (int i = 0; i < long_run; ++i) to[i] = column + i < size ? from[i] : 0;
        }
      });
    }

    SICKLE_INLINE void place(const Slots& slots, int count) const {
      if constexpr (std::is_same_v<Map, std::identity>) return;
      wait_for_copies(0);
      each_run(slots, count, [&](float* run, int, int) { store(run, zip<long_run>(map, load<Run<long_run>>(run))); });
    }

    [[nodiscard]] SICKLE_INLINE Vector staged(const float* slot) const {
      Vector vector;
#pragma unroll
      for (int i = 0; i < n; i += long_run) store(&vector[i], load<Run<long_run>>(slot + scan.column(i)));
      return vector;
    }
  };

  // A channel's lanes share out the tokens, and with them the work of `map`.
  template <class Map>
  struct Scalars {
    const Scan& scan;
    const std::byte* start;
    int64_t step;
    Map map;
    Run<long_run> fetched{};

    SICKLE_INLINE float operator()(int64_t token) const { return map(load<float>(start + token * step)); }
    [[nodiscard]] SICKLE_INLINE int floats() const { return group_size >> scan.layout_.lane_bits; }

    SICKLE_INLINE void fetch(const Slots& /*slots*/, int64_t first, int count) {
#pragma unroll
      for (int i = 0; i < long_run; ++i)
        fetched[i] = load<float>(start + (first + sycl::min(scan.lane() + i * scan.lanes(), count - 1)) * step);
    }

    SICKLE_INLINE void place(const Slots& slots, int count) const {
#pragma unroll
      for (int i = 0; i < long_run; ++i)
        if (const int token = scan.lane() + i * scan.lanes(); token < count)
          slots.first[token * slots.pitch + scan.member()] = map(fetched[i]);
    }

    [[nodiscard]] SICKLE_INLINE float staged(const float* slot) const { return slot[scan.member()]; }
  };

  // For tensors of [any, heads, tokens, sequences].
  template <class Map = std::identity>
  [[nodiscard]] SICKLE_INLINE Vectors<Map> vectors(const Tensor& tensor, int64_t of_head, int64_t of_sequence,
                                                   const Map& map = {}) const {
    return {*this, tensor.row(of_head, 0, of_sequence), tensor.strides[2], map};
  }

  [[nodiscard]] SICKLE_INLINE auto vectors(const Tensor& tensor) const { return vectors(tensor, head, sequence); }

  template <class Map = std::identity>
  [[nodiscard]] SICKLE_INLINE Scalars<Map> scalars(const Tensor& tensor, const Map& map = {}) const {
    return {*this, address(tensor, {tensor.shape[0] == 1 ? 0 : channel, head, 0, sequence}), tensor.strides[2], map};
  }

  // This lane's share of a dot product.
  [[nodiscard]] SICKLE_INLINE static float share(const Vector& a, const Vector& b) {
    Run<long_run> parts{};
#pragma unroll
    for (int i = 0; i < n; ++i) parts[i % long_run] += a[i] * b[i];
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }

  [[nodiscard]] SICKLE_INLINE float dot(const Vector& a, const Vector& b) const { return total(share(a, b)); }

  [[nodiscard]] SICKLE_INLINE float total(float sum) const {
    // Without a branch, one token's shuffles can run beside the next one's arithmetic.
#pragma unroll
    for (int mask = 1; mask < std::min(max_lanes, sub_group_size); mask *= 2) {
      const float other = item_.from_lane_xor(sum, mask);
      sum += mask < lanes() ? other : 0;
    }
    return sum;
  }

  // The state of sequence `source`, or zeros if there is none such.
  [[nodiscard]] SICKLE_INLINE Vector initial(int64_t source) const {
    if (source < 0 || source >= layout_.initial.shape[1]) return {};
    return read(reinterpret_cast<const float*>(layout_.initial.row(source)) + state_offset(), state_step());
  }

  // For each token, outputs the total of the shares that advance(state, the token's inputs...) gives.
  template <class Advance, class... Inputs>
  SICKLE_INLINE void run(Vector state, const Advance& advance, Inputs... inputs) const {
    const auto [channels, heads, tokens, sequences] = layout_.shape;
    const int64_t output_step = heads * channels;
    const int64_t whole = layout_.sequence_state();
    const int64_t snapshots = layout_.keeps_start ? 0 : layout_.snapshots;
    float* output = layout_.output + (sequence * tokens * heads + head) * channels + channel;
    float* latest = layout_.output + layout_.outputs() + sequence * whole + state_offset();
    if (!idle_ && layout_.keeps_start) write(latest, state_step(), state);
    // Staging would only add a round trip to memory.
    if (has_one_token_) {
      if (const float value = total(advance(state, inputs(0)...)); !idle_ && lane() == 0) *output = value;
      if (!idle_ && snapshots > 0) write(latest, state_step(), state);
      return;
    }

    const int pitch = (inputs.floats() + ...);
    const int at_once = sycl::min(layout_.local_floats / pitch, long_run * lanes());
    const auto visit = [&](const auto& use) SICKLE_INLINE_LAMBDA {
      Slots slots{item_.local<float>(), pitch};
      ((use(inputs, slots), slots.first += inputs.floats()), ...);
    };
    // A token's shares are added up while the next token is under way.
    float held = 0;
    const auto flush = [&](bool has_token) SICKLE_INLINE_LAMBDA {
      if (const float value = total(held); has_token && !idle_ && lane() == 0) output[-output_step] = value;
    };
    for (int64_t first = 0; first < tokens; first += at_once) {
      const auto count = static_cast<int>(std::min<int64_t>(at_once, tokens - first));
      item_.barrier();
      visit([&](auto& input, const Slots& slots) SICKLE_INLINE_LAMBDA { input.fetch(slots, first, count); });
      commit_copies();
      visit([&](auto& input, const Slots& slots) SICKLE_INLINE_LAMBDA { input.place(slots, count); });
      wait_for_copies(0);
      item_.barrier();

      const float* slot = item_.local<float>();
      for (int done = 0; done < count;) {
        const auto stop = static_cast<int>(std::clamp<int64_t>(tokens - snapshots + 1 - first, done + 1, count));
        for (; done < stop; ++done, output += output_step) {
          const std::tuple now{inputs.staged(std::exchange(slot, slot + inputs.floats()))...};
          flush(first > 0 || done > 0);
          held = std::apply([&](const auto&... each) SICKLE_INLINE_LAMBDA { return advance(state, each...); }, now);
        }
        if (const int64_t age = tokens - first - done; age < snapshots && !idle_)
          write(latest + age * sequences * whole, state_step(), state);
      }
    }
    flush(true);
  }

 private:
  [[nodiscard]] SICKLE_INLINE int lanes() const { return 1 << layout_.lane_bits; }
  [[nodiscard]] SICKLE_INLINE int lane() const { return item_.id() & (lanes() - 1); }
  [[nodiscard]] SICKLE_INLINE int member() const { return item_.id() >> layout_.lane_bits; }  // of the group's channels

  [[nodiscard]] SICKLE_INLINE int64_t state_step() const { return layout_.channels_first ? layout_.shape[0] : 1; }

  [[nodiscard]] SICKLE_INLINE int64_t state_offset() const {
    return head * layout_.shape[0] * layout_.state_size + channel * (layout_.channels_first ? 1 : layout_.state_size);
  }

  [[nodiscard]] SICKLE_INLINE int column(int i) const {
    return (i / long_run * lanes() + lane()) * long_run + i % long_run;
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
  bool has_one_token_;  // a constant, once all is inlined
};

// Runs rule(Scan) for every channel. False if the state's vectors are too long.
template <class Rule>
bool launch_scan(Plan& plan, std::string_view name, ScanLayout layout, const Rule& rule) {
  constexpr int local_bytes = 30 << 10;
  const auto lanes = std::bit_ceil<uint64_t>(ceil_div(layout.state_size, Scan::n));
  if (std::cmp_greater(lanes, std::min(Scan::max_lanes, plan.caps().sub_group_size))) return false;
  layout.lane_bits = std::countr_zero(lanes);
  layout.local_floats = local_bytes / sizeof(float);
  const auto [channels, heads, tokens, sequences] = layout.shape;
  const int64_t sharing = channels * layout.sharing_heads, members = Scan::group_size >> layout.lane_bits;
  const Extents groups{ceil_div(sharing, members), heads / layout.sharing_heads, sequences, 1};
  const auto launch_for = [&]<bool has_one_token>(std::bool_constant<has_one_token>) {
    for_each_group<Bounds{Scan::group_size, has_one_token ? 5 : 3}>(
        plan, name, {groups[0] * groups[1] * groups[2], Scan::group_size, has_one_token ? 0 : local_bytes},
        [=, places = Indexer(groups), per_head = Divisor(layout.shape[0])](const Item& item, int64_t group) {
          const Coordinates at = places.element(group);
          const int64_t index = at.i0 * members + (item.id() >> layout.lane_bits);
          const auto [head, channel] = per_head.divide(sycl::min(index, sharing - 1));
          [[clang::always_inline]] rule(Scan(item, layout, {channel, at.i1 * layout.sharing_heads + head, at.i2},
                                             index >= sharing, has_one_token));
        });
  };
  tokens == 1 ? launch_for(std::true_type{}) : launch_for(std::false_type{});
  return true;
}

}  // namespace sickle
