// Matrix times vector, which memory bandwidth bounds. Each sub-group streams pairs of rows through a ring of its
// own in local memory: that turns ggml's odd-sized blocks into aligned 16-byte loads, and the ring fills while
// the kernel before is still running. Each work-group normalizes and rounds the input for itself.
#include "formats/formats.hpp"
#include "kernels/launch.hpp"
#include "kernels/matmul/operands.hpp"
#include "kernels/matmul/vector_input.hpp"
#include "kernels/tune.hpp"

namespace sickle {
namespace {

// Two work-groups fit on a multiprocessor: this kernel's, and the next one's, which is loading ahead.
constexpr Bounds vector_bounds{.max_group_size = 512, .resident_groups = 2};
constexpr int max_sub_groups = 16;
constexpr int header_bytes = max_sub_groups * sizeof(float);  // each sub-group's sum of squares

#ifdef SICKLE_FEW
#define WeightFormats FormatList<Q4_0, Q8_0, Q4_K, Q6_K, F16, F32, Q5_0>
#endif

template <class F>
constexpr SpanLayout chunk_span(int lanes) {
  return span_of<F>(ChunkFor<F>::per_lane * lanes);
}

// A sub-group's walk through the chunks of its pairs of rows.
template <class F>
class RowStream {
 public:
  static constexpr SpanLayout span = chunk_span<F>(sub_group_size);
  static constexpr int slot_bytes = 2 * span.slot_bytes();

  SICKLE_INLINE RowStream(const Item& item, const RowPairs& pairs, int first, int end, int row_bytes, std::byte* ring,
                          int ring_bytes)
      : item_(item),
        pairs_(pairs),
        pair_(first),
        end_(end),
        row_bytes_(row_bytes),
        ring_(ring),
        depth_(sycl::min(ring_bytes / slot_bytes, max_copy_depth)) {
    begin_pair();
#pragma nounroll
    for (int slot = 0; slot < depth_; ++slot) fetch();
  }

  // The oldest chunk: its two rows are a slot of `span` apart.
  SICKLE_INLINE const std::byte* next() {
    wait_for_copies(depth_ - 1);
    item_.sub_group_barrier();
    return ring_ + slot_ * slot_bytes;
  }

  SICKLE_INLINE void release() {
    item_.sub_group_barrier();
    fetch();
  }

 private:
  SICKLE_INLINE void begin_pair() {
    from_[0] = pairs_.row(pair_, 0);
    from_[1] = pairs_.row(pair_, 1);
    left_ = row_bytes_;
  }

  SICKLE_INLINE void fetch() {
    std::byte* slot = ring_ + slot_ * slot_bytes;
    if (pair_ < end_) {
      if (left_ >= span.bytes) {
        start_span_copy<span, sub_group_size>(item_.lane(), slot, from_[0]);
        start_span_copy<span, sub_group_size>(item_.lane(), slot + span.slot_bytes(), from_[1]);
      } else {
        start_span_copy<span, sub_group_size>(item_.lane(), slot, from_[0], left_);
        start_span_copy<span, sub_group_size>(item_.lane(), slot + span.slot_bytes(), from_[1], left_);
      }
      from_[0] += span.bytes;
      from_[1] += span.bytes;
      left_ -= span.bytes;
      if (left_ <= 0) {
        pair_ += item_.sub_groups();
        begin_pair();
      }
    }
    commit_copies();
    slot_ = slot_ + 1 == depth_ ? 0 : slot_ + 1;
  }

  Item item_;
  RowPairs pairs_;
  int pair_, end_, row_bytes_;
  std::byte* ring_;
  int depth_, slot_ = 0, left_ = 0;
  const std::byte* from_[2]{};
};

template <class Formats>
struct VectorKernel {
  Matrices matrices;
  Columns columns;
  Gate gate;
  const Codebooks* codebooks;
  int chunks;
  int ring_bytes;  // for each sub-group
  bool weights_are_ready;

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    const int column = item.group() / matrices.groups, group = item.group() % matrices.groups;
    RowPairs pairs = matrices.of_group(group);
    pairs.output += static_cast<int64_t>(column) * pairs.outputs;
    if (pairs.addend) pairs.addend += static_cast<int64_t>(column) * pairs.addend_stride;

    if (!weights_are_ready) predecessor.wait(item);
    bool is_void = false;
    if (columns.routed) {
      const int expert = columns.expert(column);
      is_void = expert == columns.no_expert();
      pairs.select_matrix(is_void ? 0 : expert, 0);
    } else {
      const Pack<int, 3> at = columns.position(column);
      pairs.select_matrix(at[1] / columns.broadcast(0), at[2] / columns.broadcast(1));
    }
    const auto share = [&](int64_t index) { return static_cast<int>(pairs.count() * index / pairs.groups); };
    const int first = share(group - pairs.first_group) + item.sub_group(), end = share(group - pairs.first_group + 1);
    const auto* input = reinterpret_cast<const float*>(columns.values(column));
    Formats::visit(pairs.type, [&]<class F>(F) __attribute__((always_inline)) {
      multiply<F>(item, predecessor, pairs, first, end, input, is_void);
    });
  }

  // Returns the norm's factor, which is linear and so can wait for the sums.
  template <class Chunk>
  SICKLE_INLINE float stage_input(const Item& item, const float* input, Chunk* staged) const {
    constexpr int octets_per_chunk = Chunk::per_lane * sub_group_size / 8, in_flight = 2;
    const int octets = chunks * octets_per_chunk, present = columns.depth() / 8;
    float squares = 0;
#pragma nounroll
    for (int first = item.id(); first < octets; first += in_flight * item.group_size()) {
      Octet values[in_flight]{}, weights[in_flight]{};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int octet = first + i * item.group_size();
        if (octet < present) values[i] = load<Octet>(input + 8 * octet);
        if (octet < present && columns.norm_weight) weights[i] = load<Octet>(columns.norm_weight + 8 * octet);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const unsigned octet = first + i * item.group_size();
        if (static_cast<int>(octet) >= octets) break;
        if (columns.norm_weight) {
#pragma unroll
          for (int j = 0; j < 8; ++j) {
            squares += values[i][j] * values[i][j];
            values[i][j] *= weights[i][j];
          }
        }
        staged[octet / octets_per_chunk].put(item, octet % octets_per_chunk, values[i]);
      }
    }
    auto* partial = item.local<float>();
    if (columns.norm_weight) {
      squares = item.reduce_lanes(squares, Sum{});
      if (item.lane() == 0) partial[item.sub_group()] = squares;
    }
    item.barrier();
    if (!columns.norm_weight) return 1;
    const int other = item.lane() % max_sub_groups;
    return columns.norm_factor(
        item.reduce_lanes<max_sub_groups>(other < item.sub_groups() ? partial[other] : 0, Sum{}));
  }

  template <class F>
  SICKLE_INLINE void multiply(const Item& item, const Predecessor& predecessor, const RowPairs& pairs, int first,
                              int end, const float* input, bool is_void) const {
    constexpr SpanLayout span = RowStream<F>::span;
    auto* staged = item.local<ChunkFor<F>>(header_bytes + item.sub_groups() * ring_bytes);
    if (columns.norm_weight)
      for (int at = item.id() * (cache_line / 4); at < columns.depth(); at += item.group_size() * (cache_line / 4))
        prefetch_line(columns.norm_weight + at);
    RowStream<F> stream(item, pairs, first, end, columns.depth() / F::block_size * F::block_bytes,
                        item.local(header_bytes + item.sub_group() * ring_bytes), ring_bytes);
    if (weights_are_ready) predecessor.wait(item);
    const float factor = stage_input(item, input, staged);

    const int side = item.lane() % 2;
#pragma nounroll
    for (int pair = first; pair < end; pair += item.sub_groups()) {
      const int index = pairs.gated ? pair : 2 * pair + side;
      const bool writes = item.lane() < (pairs.gated ? 1 : 2) && index < pairs.outputs;
      const float addend = writes && pairs.addend ? pairs.addend[index] : 0;
      const std::byte* const sources[2] = {pairs.row(pair, 0), pairs.row(pair, 1)};
      float totals[2] = {};
#pragma nounroll
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const std::byte* slot = stream.next();
        const int drift = chunk * (span.bytes % copy_unit);
        const std::byte* const rows[2] = {slot + span.skew(sources[0] + drift),
                                          slot + span.slot_bytes() + span.skew(sources[1] + drift)};
        staged[chunk].template multiply<F>(item.lane(), rows, *codebooks, totals);
        stream.release();
      }
      // Even lanes sum the first row and odd lanes the second.
      float total = (side ? totals[1] : totals[0]) + item.from_lane_xor(side ? totals[0] : totals[1], 1);
#pragma unroll
      for (int mask = 2; mask < sub_group_size; mask *= 2) total += item.from_lane_xor(total, mask);
      total = is_void ? 0 : total * factor;
      if (pairs.gated) total = gate(total, item.from_lane_xor(total, 1));
      if (writes) pairs.output[index] = total + addend;
    }
  }
};

template <class Formats>
bool plan_vector_launch(Plan& plan, const Product& product, std::span<const Projection> projections) {
  const DeviceCaps& caps = plan.caps();
  const Columns columns = Columns::of(product);
  int slot_bytes = 0, chunks = 0, input_bytes = 0;
  int64_t all_bytes = 0;
  const bool weights_are_ready = !columns.routed && weights_are_constant(plan, projections);
  for (const Projection& projection : projections) {
    Formats::visit(projection.weights.type, [&]<class F>(F) {
      slot_bytes = std::max(slot_bytes, 2 * chunk_span<F>(caps.sub_group_size).slot_bytes());
      chunks = ceil_div(columns.depth(), ChunkFor<F>::per_lane * caps.sub_group_size);
      input_bytes = chunks * ChunkFor<F>::bytes_per_lane * caps.sub_group_size;
    });
    all_bytes += projection.weights.row_bytes() * projection.weights.shape[1];
  }

  // Half of the local memory if that will do, to leave room for the next kernel.
  const int spare = static_cast<int>(caps.local_memory) - header_bytes - input_bytes - 2 * copy_unit;
  const int most = std::min(tune("V_WARPS", max_sub_groups), caps.max_group_size / caps.sub_group_size);
  const int budget = std::min(spare, std::max(tune("V_KB", 112) * 1024 - input_bytes, most * slot_bytes));
  const int sub_groups = std::min(most, budget / slot_bytes);
  if (sub_groups < 1) return false;
  const int ring_bytes =
      caps.is_cpu ? slot_bytes
                  : std::min(budget / sub_groups / copy_unit * copy_unit, tune("V_DEPTH", max_copy_depth) * slot_bytes);

  // The matrices share one wave of work-groups by their bytes.
  int groups_left = std::max(caps.compute_units * tune("V_WAVES", 1) / columns.count(), 1);
  const Matrices matrices = Matrices::of(projections, [&](const Projection& projection, int pairs) {
    const int64_t bytes = projection.weights.row_bytes() * projection.weights.shape[1];
    const int groups = std::clamp(static_cast<int>((groups_left * bytes + all_bytes / 2) / all_bytes), 1, pairs);
    groups_left -= groups;
    all_bytes -= bytes;
    return groups;
  });
  launch<vector_bounds>(plan, "vector product",
                        {int64_t{matrices.groups} * columns.count(), sub_groups * caps.sub_group_size,
                         static_cast<size_t>(header_bytes + sub_groups * ring_bytes + input_bytes)},
                        VectorKernel<Formats>{matrices, columns, gate_of(product), plan.codebooks(), chunks, ring_bytes,
                                              weights_are_ready});
  return true;
}

// Models mix the K-quants among Q, K and V, so these share a kernel.
using MixedFormats = FormatList<Q2_K, Q3_K, Q4_K, Q5_K, Q6_K>;

}  // namespace

bool plan_vector_product(Plan& plan, const Product& product) {
  const Tensor& input = product.input;
  if (input.type != Type::f32 || !input.has_dense_rows() || !input.rows_aligned_to(16) || input.shape[0] % 8 != 0)
    return false;
  const auto share_kernel = [](Type a, Type b) {
    return a == b || (MixedFormats::contains(a) && MixedFormats::contains(b));
  };
  return for_each_run(product.projections, share_kernel, [&](std::span<const Projection> projections) {
    bool planned = false;
    WeightFormats::visit(projections.front().weights.type, [&]<class F>(F) {
      using Formats = std::conditional_t<MixedFormats::contains(F::type), MixedFormats, FormatList<F>>;
      planned = plan_vector_launch<Formats>(plan, product, projections);
    });
    return planned;
  });
}

}  // namespace sickle
