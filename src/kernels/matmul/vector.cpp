// Matrix times vector, which memory bandwidth bounds. Each sub-group streams pairs of rows through a ring of its
// own in local memory: that turns ggml's odd-sized blocks into aligned 16-byte loads, and the ring fills while
// the kernel before is still running. Each work-group normalizes and rounds the input for itself.
#include "formats/formats.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

#include "kernels/matmul/vector_input.hpp"
#include "kernels/matmul/vector_rows.hpp"
#include "kernels/tune.hpp"

namespace sickle {
namespace {

// Two work-groups fit on a multiprocessor: this kernel's, and the next one's, which is loading ahead.
constexpr Bounds vector_bounds{.max_group_size = 512, .resident_groups = 2};
constexpr int max_sub_groups = 16, max_pairs_per_group = 1024;

// A work-group's part of the launch.
struct Task {
  VectorRows rows;
  const float* input;
  Pack<int, 2> share{};  // of the pairs
  bool is_void = false;
};

// The task lives in local memory, where it costs the inner loop no registers.
struct alignas(copy_unit) Header {
  Task task;
  float squares[max_sub_groups];  // each sub-group's sum, for the norm
};
constexpr int header_bytes = sizeof(Header);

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

  SICKLE_INLINE RowStream(const Item& item, const VectorRows& rows, int first, int end, int row_bytes, std::byte* ring,
                          int ring_bytes, int ahead, Reuse reuse)
      : item_(item),
        rows_(rows),
        pair_(first),
        end_(end),
        row_bytes_(row_bytes),
        ring_(ring),
        depth_(sycl::min(ring_bytes / slot_bytes, max_copy_depth)),
        reuse_(reuse) {
    begin_pair();
#pragma nounroll
    for (int slot = 0; slot < depth_; ++slot) fetch();
    (void)ahead;
  }

  // Asks the cache for the next bytes that do not fit in the ring.
  SICKLE_INLINE void prefetch(int bytes) const {
    if (bytes == 0 || item_.lane() != 0) return;
    int offset = row_bytes_ - left_;
#pragma nounroll
    for (int pair = pair_; pair < end_ && bytes > 0; pair += item_.sub_groups(), offset = 0) {
      const int part = sycl::min(bytes, row_bytes_ - offset);
      prefetch_span(rows_.row(pair, 0) + offset, part, reuse_);
      prefetch_span(rows_.row(pair, 1) + offset, part, reuse_);
      bytes -= part;
    }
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
    from_[0] = rows_.row(pair_, 0);
    from_[1] = rows_.row(pair_, 1);
    left_ = row_bytes_;
  }

  SICKLE_INLINE void fetch() {
    std::byte* slot = ring_ + slot_ * slot_bytes;
    if (pair_ < end_) {
      if (left_ >= span.bytes) {
        start_span_copy<span, sub_group_size>(item_.lane(), slot, from_[0], reuse_);
        start_span_copy<span, sub_group_size>(item_.lane(), slot + span.slot_bytes(), from_[1], reuse_);
      } else {
        start_span_copy<span, sub_group_size>(item_.lane(), slot, from_[0], left_, reuse_);
        start_span_copy<span, sub_group_size>(item_.lane(), slot + span.slot_bytes(), from_[1], left_, reuse_);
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
  const VectorRows& rows_;
  int pair_, end_, row_bytes_;
  std::byte* ring_;
  int depth_, slot_ = 0, left_ = 0;
  Reuse reuse_;
  const std::byte* from_[2]{};
};

template <class Formats>
struct VectorKernel {
  Matrices matrices;
  HeadEnding endings[Product::max_projections];
  Divisor groups_per_column;
  Columns columns;
  Gate gate;
  const Codebooks* codebooks;
  int chunks;
  int ring_bytes;    // for each sub-group
  int totals_start;  // in local memory
  bool weights_are_ready;
  int admit, pf_early, pf_wait, pf_staged;
  Reuse reuse;
  uint64_t* dbg;

  SICKLE_INLINE void stamp([[maybe_unused]] const Item& item, [[maybe_unused]] int i) const {
#if SICKLE_SM
    if (dbg && item.id() == 0) {
      uint64_t now;
      uint32_t sm;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
      dbg[item.group() * 8 + i] = now;
      dbg[item.group() * 8 + 7] = sm;
    }
#endif
  }

  // For routed columns this reads what the predecessor wrote.
  [[nodiscard]] SICKLE_INLINE Task task_of(const Item& item) const {
    const auto [column, group] = groups_per_column.divide(static_cast<uint32_t>(item.group()));
    const int matrix = matrices.index_of_group(static_cast<int>(group));
    Task task{.rows = {choose(matrices.all, matrix), choose(endings, matrix), column},
              .input = reinterpret_cast<const float*>(columns.input.data)};
    task.share = task.rows.share_of(static_cast<int>(group));
    if (column > 0) task.input = reinterpret_cast<const float*>(columns.values(static_cast<int>(column)));
    if (columns.routed) {
      const int expert = columns.expert(static_cast<int>(column));
      task.is_void = expert == columns.no_expert();
      task.rows.select_matrix(task.is_void ? 0 : expert, 0);
    } else if (column > 0) {
      const Pack<int, 3> at = columns.position(static_cast<int>(column));
      task.rows.select_matrix(at[1] / columns.broadcast(0), at[2] / columns.broadcast(1));
    }
    return task;
  }

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (admit == 0) admit_successor();
    stamp(item, 0);
    const int line = item.id() * (cache_line / 4);
    if (columns.norm_weight && line < columns.depth()) prefetch_line(columns.norm_weight + line);
    if (!weights_are_ready) predecessor.wait(item);
    Header& header = *item.local<Header>();
    if (item.id() == 0) header.task = task_of(item);
    item.barrier();
    const VectorRows& rows = header.task.rows;
    const int first = header.task.share[0], end = header.task.share[1];

    VectorRows::Extras extras;
    Formats::visit(rows.type, [&]<class F>(F) __attribute__((always_inline)) {
      const int sub_group = item.uniform_sub_group();
      RowStream<F> stream(item, rows, first + sub_group, end, columns.depth() / F::block_size * F::block_bytes,
                          item.local(header_bytes + sub_group * ring_bytes), ring_bytes, 0, reuse);
      stream.prefetch(pf_early);
      if (weights_are_ready) predecessor.wait(item);
      if (admit == 1) admit_successor();
      stamp(item, 1);
      auto* staged = item.local<ChunkFor<F>>(header_bytes + item.sub_groups() * ring_bytes);
      stage_input(item, header.task.input, staged);
      if (first + item.id() < end) extras = rows.extras(first + item.id());
      if (admit == 2) admit_successor();
      stream.prefetch(pf_staged);
      stamp(item, 2);
#pragma nounroll
      for (int pair = first + sub_group; pair < end; pair += item.sub_groups())
        multiply(item, stream, rows, pair, staged, item.local<float>(totals_start) + 2 * (pair - first));
    });
    stamp(item, 3);

    float factor = 1;  // the norm's, which is linear and so could wait
    if (columns.norm_weight) {
      const int other = item.lane() % max_sub_groups;
      const float squares = other < item.sub_groups() ? header.squares[other] : 0;
      factor = columns.norm_factor(item.reduce_lanes<max_sub_groups>(squares, Sum{}));
    }
    item.barrier();
#pragma nounroll
    for (int pair = first + item.id(); pair < end; pair += item.group_size()) {
      if (pair >= first + item.group_size()) extras = rows.extras(pair);
      const auto totals =
          header.task.is_void ? Pack<float, 2>{} : item.local<Pack<float, 2>>(totals_start)[pair - first];
      rows.write(pair, {totals[0] * factor, totals[1] * factor}, extras, gate);
    }
    stamp(item, 4);
  }

  template <class Chunk>
  SICKLE_INLINE void stage_input(const Item& item, const float* input, Chunk* staged) const {
    constexpr int octets_per_chunk = Chunk::per_lane * sub_group_size / 8, in_flight = 4;
    const int octets = chunks * octets_per_chunk, present = columns.depth() / 8;
    const auto octet_of = [&](const float* values, int octet) {
      return octet < present ? load<Octet>(values + 8 * octet) : Octet{};
    };
    const auto put = [&](unsigned octet, const Octet& values) {
      staged[octet / octets_per_chunk].put(item, octet % octets_per_chunk, values);
    };
    // Whole sub-groups leave these loops together.
    const int start = item.uniform_sub_group() * sub_group_size;
    if (columns.norm_weight) {
      float squares = 0;
#pragma nounroll
      for (int first = start; first < octets; first += item.group_size()) {
        Octet values = octet_of(input, first + item.lane());
        const Octet weights = octet_of(columns.norm_weight, first + item.lane());
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          squares += values[i] * values[i];
          values[i] *= weights[i];
        }
        put(first + item.lane(), values);
      }
      squares = item.reduce_lanes(squares, Sum{});
      if (item.lane() == 0) item.local<Header>()->squares[item.sub_group()] = squares;
    } else {
#pragma nounroll
      for (int first = start; first < octets; first += in_flight * item.group_size()) {
        Octet values[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) values[i] = octet_of(input, first + i * item.group_size() + item.lane());
#pragma unroll
        for (int i = 0; i < in_flight; ++i)
          if (first + i * item.group_size() < octets) put(first + i * item.group_size() + item.lane(), values[i]);
      }
    }
    item.barrier();
  }

  template <class F>
  SICKLE_INLINE void multiply(const Item& item, RowStream<F>& stream, const VectorRows& rows, int pair,
                              const ChunkFor<F>* staged, float* result) const {
    constexpr SpanLayout span = RowStream<F>::span;
    const std::byte* const sources[2] = {rows.row(pair, 0), rows.row(pair, 1)};
    float totals[2] = {};
#pragma nounroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const std::byte* slot = stream.next();
      const int drift = chunk * (span.bytes % copy_unit);
      const std::byte* const both[2] = {slot + span.skew(sources[0] + drift),
                                        slot + span.slot_bytes() + span.skew(sources[1] + drift)};
      staged[chunk].template multiply<F>(item.lane(), both, *codebooks, totals);
      stream.release();
    }
    // Even lanes sum the first row and odd lanes the second.
    const int side = item.lane() % 2;
    float total = (side ? totals[1] : totals[0]) + item.from_lane_xor(side ? totals[0] : totals[1], 1);
#pragma unroll
    for (int mask = 2; mask < sub_group_size; mask *= 2) total += item.from_lane_xor(total, mask);
    if (item.lane() < 2) result[side] = total;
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

  // The matrices share one wave of work-groups by their bytes.
  int groups_left = std::max(caps.compute_units * tune("V_WAVES", 1) / columns.count(), 1), most_pairs = 0;
  const Matrices matrices = Matrices::of(projections, [&](const Projection& projection, int pairs) {
    const int64_t bytes = projection.weights.row_bytes() * projection.weights.shape[1];
    const auto share = static_cast<int>((groups_left * bytes + all_bytes / 2) / all_bytes);
    const int groups = std::clamp(share, ceil_div(pairs, max_pairs_per_group), pairs);
    groups_left -= groups;
    all_bytes -= bytes;
    most_pairs = std::max(most_pairs, ceil_div(pairs, groups));
    return groups;
  });

  // Half of the local memory if that will do, to leave room for the next kernel.
  const int fixed_bytes = header_bytes + input_bytes + most_pairs * static_cast<int>(sizeof(Pack<float, 2>));
  const int spare = static_cast<int>(caps.local_memory) - fixed_bytes - 2 * copy_unit;
  const int most = std::min(tune("V_WARPS", max_sub_groups), caps.max_group_size / caps.sub_group_size);
  const int budget = std::min(spare, std::max(tune("V_KB", 112) * 1024 - fixed_bytes, most * slot_bytes));
  const int sub_groups = std::min(most, budget / slot_bytes);
  if (sub_groups < 1) return false;
  const int ring_bytes =
      std::min(budget / sub_groups / copy_unit * copy_unit, tune("V_DEPTH", max_copy_depth) * slot_bytes);

  const char* dbg = std::getenv("V_DBG");
  VectorKernel<Formats> kernel{
      .matrices = matrices,
      .groups_per_column = Divisor(matrices.groups),
      .columns = columns,
      .gate = gate_of(product),
      .codebooks = plan.codebooks(),
      .chunks = chunks,
      .ring_bytes = ring_bytes,
      .totals_start = header_bytes + sub_groups * ring_bytes + input_bytes,
      .weights_are_ready = weights_are_ready,
      .admit = tune("V_ADMIT", 0),
      .pf_early = tune("V_PF", 0),
      .pf_wait = 0,
      .pf_staged = tune("V_PFS", 0),
      .reuse = tune("V_EVICT", 1) ? Reuse::none : Reuse::likely,
      .dbg = dbg ? reinterpret_cast<uint64_t*>(std::strtoull(dbg, nullptr, 10)) + plan.launches().size() * 8 * 512
                 : nullptr};
  for (size_t i = 0; i < projections.size(); ++i) {
    const std::optional<HeadEnding> ending = HeadEnding::plan(plan, projections[i]);
    if (!ending) return false;
    kernel.endings[i] = *ending;
  }
  launch<vector_bounds>(plan, "vector product",
                        {int64_t{matrices.groups} * columns.count(), sub_groups * caps.sub_group_size,
                         static_cast<size_t>(fixed_bytes + sub_groups * ring_bytes)},
                        kernel);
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
