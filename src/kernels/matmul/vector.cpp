// Matrix times vector, which memory bandwidth bounds. Each sub-group streams pairs of rows through a ring of its
// own in local memory: that turns ggml's odd-sized blocks into aligned 16-byte loads, and the ring fills while
// the kernel before is still running. Each work-group normalizes and rounds the input for itself.
#include "formats/formats.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

#include "kernels/matmul/vector_input.hpp"
#include "kernels/matmul/vector_rows.hpp"

namespace sickle {
namespace {

// Local memory permitting, a multiprocessor holds a work-group of this kernel and one of the next, which loads ahead.
constexpr Bounds vector_bounds{.max_group_size = 512, .resident_groups = 2};
constexpr int max_sub_groups = 16, max_pairs_per_group = 1024;
// On an H100 a sub-group does best with three slots, or with as many small ones as fill this many bytes.
constexpr int min_slots = 3, ring_target = 6 << 10;

// The endings of this many pairs are loaded with the input, which hides their latency.
constexpr int early_pairs = 64;

// A work-group's part of the launch.
struct Task {
  VectorRows rows;
  const float* input;
  int slots;
  Pack<int, 2> share{};  // of the pairs
  bool is_void = false;
};

// The task lives in local memory, where it costs the inner loop no registers.
struct alignas(cache_line) Header {
  Task task;
  float squares[max_sub_groups];  // each sub-group's sum, for the norm
  VectorRows::Extras extras[early_pairs];
};

constexpr int header_bytes = sizeof(Header);

template <class F>
constexpr SpanLayout chunk_span(int lanes) {
  return span_of<F>(ChunkFor<F>::per_lane * lanes);
}

// Copies are quickest where local memory is aligned as their source is: on an H100, being off by half a 32-byte sector
// costs 5% of a token. So a chunk that starts in the middle of a sector does the same in its slot.
template <class F>
constexpr int sector_skew = chunk_span<F>(32).bytes % (2 * copy_unit) == 0 ? 0 : copy_unit;

template <class F>
SICKLE_INLINE int sector_offset(const std::byte* from) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(from)) & sector_skew<F>;
}

// The room that a chunk of one row takes in a ring.
template <class F>
constexpr int chunk_pitch(int lanes, int depth) {
  return round_up(span_of<F>(std::min(ChunkFor<F>::per_lane * lanes, depth)).slot_bytes() + sector_skew<F>, cache_line);
}

// A sub-group's walk through the chunks of its pairs of rows.
template <class F>
class RowStream {
 public:
  static constexpr SpanLayout span = chunk_span<F>(sub_group_size);

  SICKLE_INLINE RowStream(const Item& item, const VectorRows& rows, int first, int end, int depth, std::byte* ring,
                          int slots)
      : item_(item),
        rows_(rows),
        pair_(first),
        end_(end),
        row_bytes_(span_of<F>(depth).bytes),
        pitch_(chunk_pitch<F>(sub_group_size, depth)),
        ring_(ring),
        slots_(slots) {
    begin_pair();
#pragma nounroll
    for (int slot = 0; slot < slots; ++slot) fetch();
  }

  // Waits for the oldest chunk.
  SICKLE_INLINE void arrive() const {
    wait_for_copies(slots_ - 1);
    item_.sub_group_barrier();
  }

  [[nodiscard]] SICKLE_INLINE std::byte* slot(int side) const { return ring_ + (2 * slot_ + side) * pitch_; }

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
    if (pair_ < end_) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        start_span_copy<span, sub_group_size>(item_.lane(), slot(side) + sector_offset<F>(from_[side]), from_[side],
                                              sycl::min(left_, span.bytes));
        from_[side] += span.bytes;
      }
      left_ -= span.bytes;
      if (left_ <= 0) {
        pair_ += item_.sub_groups();
        begin_pair();
      }
    }
    commit_copies();
    slot_ = slot_ + 1 == slots_ ? 0 : slot_ + 1;
  }

  Item item_;
  const VectorRows& rows_;
  int pair_, end_, row_bytes_, pitch_;
  std::byte* ring_;
  int slots_, slot_ = 0, left_ = 0;

  const std::byte* from_[2]{};
};

template <class Formats, Frills frills>
struct VectorKernel {
  Matrices matrices;
  HeadEnding endings[Product::max_projections];
  Divisor groups_per_column;
  Columns columns;
  Gate gate;
  const Codebooks* codebooks;
  int slots[Product::max_projections];  // of a ring
  int ring_bytes;                       // for each sub-group
  int totals_start;                     // in local memory
  bool weights_are_ready;
  bool admits_early;

  [[nodiscard]] SICKLE_INLINE Task task_of(const Item& item, const Predecessor& predecessor) const {
    const auto [column, group] = groups_per_column.divide(static_cast<uint32_t>(item.group()));
    const int matrix = matrices.index_of_group(static_cast<int>(group));
    Task task{.rows = {choose(matrices.all, matrix), choose(endings, matrix)},
              .input = reinterpret_cast<const float*>(columns.input.data),
              .slots = choose(slots, matrix)};
    task.share = task.rows.share_of(static_cast<int>(group), task.rows.count());
    task.rows.select_column(column);
    const Pack<int, 3> at = column > 0 ? columns.position(static_cast<int>(column)) : Pack<int, 3>{};
    if (column > 0) task.input = reinterpret_cast<const float*>(columns.values(at));
    if (columns.routed) {
      if (!weights_are_ready) predecessor.wait(item);
      const int expert = columns.expert(at);
      task.is_void = expert == columns.no_expert();
      task.rows.select_matrix(task.is_void ? 0 : expert, 0);
    } else if (column > 0) {
      task.rows.select_matrix(at[1] / columns.broadcast(0), at[2] / columns.broadcast(1));
    }
    return task;
  }

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (admits_early) admit_successor();
    columns.prefetch_norm<frills == Frills::all>(item);
    Header& header = *item.local<Header>();
    if (item.sub_group() == 0) {
      const Task task = task_of(item, predecessor);
      if (item.id() == 0) header.task = task;
    }
    if (!weights_are_ready && !columns.routed) predecessor.wait(item);
    item.barrier();
    const VectorRows& rows = header.task.rows;
    const int first = header.task.share[0], end = header.task.share[1];

    Formats::visit(rows.type, [&]<class F>(F) __attribute__((always_inline)) {
      const int sub_group = item.uniform_sub_group();
      RowStream<F> stream(item, rows, first + sub_group, end, columns.depth(),
                          item.local(header_bytes + sub_group * ring_bytes), header.task.slots);
      predecessor.wait(item);
      if (!admits_early) admit_successor();

      auto* staged = item.local<ChunkFor<F>>(header_bytes + item.sub_groups() * ring_bytes);
      const bool is_early = item.id() < sycl::min(end - first, early_pairs);
      const VectorRows::Extras extras = is_early ? rows.extras<frills>(first + item.id()) : VectorRows::Extras{};
      stage_input(item, header.task.input, staged);
      if (is_early) header.extras[item.id()] = extras;
      item.barrier();

      // Rows this short would leave half of the lanes idle, so each lane takes only one of them.
      if constexpr (Quantized<F>) {
        if (2 * columns.depth() <= ByteChunk::per_lane * sub_group_size) {
          multiply<1>(item, stream, header.task, staged);
          return;
        }
      }
      multiply<2>(item, stream, header.task, staged);
    });

    float factor = 1;  // the norm's, which is linear and so could wait
    if (columns.norm_weight) {
      const int other = item.lane() % max_sub_groups;
      float squares = other < item.sub_groups() ? header.squares[other] : 0;
      if constexpr (sub_group_size < max_sub_groups)
        if (other + sub_group_size < item.sub_groups()) squares += header.squares[other + sub_group_size];
      factor = columns.norm_factor(item.reduce_lanes<std::min(max_sub_groups, sub_group_size)>(squares, Sum{}));
    }
    item.barrier();
#pragma nounroll
    for (int pair = first + item.id(); pair < end; pair += item.group_size()) {
      const VectorRows::Extras extras =
          pair - first < early_pairs ? header.extras[pair - first] : rows.extras<frills>(pair);
      const auto totals =
          header.task.is_void ? Pack<float, 2>{} : item.local<Pack<float, 2>>(totals_start)[pair - first];
      rows.write<frills>(pair, {totals[0] * factor, totals[1] * factor}, extras, gate);
    }
  }

  template <class Chunk>
  SICKLE_INLINE void stage_input(const Item& item, const float* input, Chunk* staged) const {
    constexpr int octets_per_chunk = Chunk::per_lane * sub_group_size / 8, in_flight = 3;
    const int octets = columns.depth() / 8;
    const auto octet_of = [&](const float* values, int octet) {
      return octet < octets ? load<Octet>(values + 8 * octet) : Octet{};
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
    } else if (frills == Frills::all && columns.layer_norm.weight) {
      if (start >= octets) return;
      const auto moments = LayerNorm::moments(item, input, columns.depth(), columns.norm_epsilon);
#pragma nounroll
      for (int first = start; first < octets; first += item.group_size()) {
        Octet values = octet_of(input, first + item.lane());
        if (first + item.lane() < octets) columns.layer_norm.apply(values, 8 * (first + item.lane()), moments);
        put(first + item.lane(), values);
      }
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
  }

  // Leaves the sums of this sub-group's pairs in local memory. A lane multiplies `sides` rows.
  template <int sides, class F>
  SICKLE_INLINE void multiply(const Item& item, RowStream<F>& stream, const Task& task,
                              const ChunkFor<F>* staged) const {
    constexpr SpanLayout span = RowStream<F>::span;
    const int side = item.lane() % 2;  // even lanes sum the first row, and odd lanes the second
#pragma nounroll
    for (int pair = task.share[0] + item.uniform_sub_group(); pair < task.share[1]; pair += item.sub_groups()) {
      const std::byte* sources[sides];
      for (int i = 0; i < sides; ++i) sources[i] = task.rows.row(pair, sides == 2 ? i : side);
      float totals[sides] = {};
#pragma nounroll
      for (int chunk = 0, left = columns.depth(); left > 0; ++chunk, left -= ChunkFor<F>::per_lane * sub_group_size) {
        const std::byte* rows[sides];
        for (int i = 0; i < sides; ++i) {
          const std::byte* source = sources[i] + chunk * (span.bytes % (2 * copy_unit));
          rows[i] = stream.slot(sides == 2 ? i : side) + (sector_offset<F>(source) + span.skew(source));
        }
        stream.arrive();
        staged[chunk].template multiply<F>(item.lane() * sides / 2, rows, left, *codebooks, totals);
        stream.release();
      }
      float total = totals[0];
      if constexpr (sides == 2)
        total = (side ? totals[1] : totals[0]) + item.from_lane_xor(side ? totals[0] : totals[1], 1);
#pragma unroll
      for (int mask = 2; mask < sub_group_size; mask *= 2) total += item.from_lane_xor(total, mask);
      if (item.lane() < 2) item.local<float>(totals_start)[2 * (pair - task.share[0]) + side] = total;
    }
  }
};

template <class Formats, Frills frills>
bool plan_vector_launch(Plan& plan, const Product& product, std::span<const Projection> projections) {
  const DeviceCaps& caps = plan.caps();
  const Columns columns = Columns::of(product);
  std::vector<int> slot_sizes;
  int chunks = 0, input_bytes = 0;

  const bool weights_are_ready =
      weights_are_constant(plan, projections) && (!columns.routed || plan.is_settled(columns.expert_ids));
  for (const Projection& projection : projections) {
    Formats::visit(projection.weights.type, [&]<class F>(F) {
      slot_sizes.push_back(2 * chunk_pitch<F>(caps.sub_group_size, columns.depth()));
      chunks = ceil_div(columns.depth(), ChunkFor<F>::per_lane * caps.sub_group_size);
      input_bytes = chunks * ChunkFor<F>::bytes_per_lane * caps.sub_group_size;
    });
  }

  const Matrices matrices =
      share_by_bytes(projections, std::max(caps.compute_units / columns.count(), 1),
                     [](int pairs) { return std::pair(ceil_div(pairs, max_pairs_per_group), pairs); });
  int most_pairs = 0;
  for (const RowPairs& pairs : std::span(matrices.all).first(projections.size()))
    most_pairs = std::max(most_pairs, ceil_div(pairs.count(), pairs.groups));

  const int slot_bytes = std::ranges::max(slot_sizes);
  const int fixed_bytes = header_bytes + input_bytes + most_pairs * static_cast<int>(sizeof(Pack<float, 2>));
  const int spare = static_cast<int>(caps.local_memory) - fixed_bytes - 2 * copy_unit;
  const int sub_groups = std::min({max_sub_groups, caps.max_group_size / caps.sub_group_size, spare / slot_bytes});
  if (sub_groups < 1) return false;
  const int jobs = ceil_div(most_pairs, sub_groups) * chunks;
  // An expert's product is short, and does better to leave room for the next kernel.
  const int wanted_slots = std::clamp(ring_target / slot_bytes, columns.routed ? 2 : min_slots, max_copy_depth);
  const int ring_bytes = std::min({wanted_slots, spare / sub_groups / slot_bytes, jobs}) * slot_bytes;

  VectorKernel<Formats, frills> kernel{.matrices = matrices,
                                       .groups_per_column = Divisor(matrices.groups),
                                       .columns = columns,
                                       .gate = gate_of(product),
                                       .codebooks = plan.codebooks(),
                                       .ring_bytes = ring_bytes,
                                       .totals_start = header_bytes + sub_groups * ring_bytes + input_bytes,
                                       .weights_are_ready = weights_are_ready,
                                       .admits_early = weights_are_ready || !columns.routed};
  for (size_t i = 0; i < projections.size(); ++i) {
    const std::optional<HeadEnding> ending = HeadEnding::plan(plan, projections[i]);
    if (!ending) return false;
    kernel.endings[i] = *ending;
    kernel.slots[i] = std::min(ring_bytes / slot_sizes[i], max_copy_depth);
  }
  // The experts of several tokens take too long for two work-groups to share a multiprocessor while others have none.
  const bool stands_alone = caps.overlaps_launches && columns.routed && columns.shape[1] > 1;
  const size_t local_bytes =
      std::max<size_t>(fixed_bytes + sub_groups * ring_bytes, stands_alone ? caps.local_memory / 2 + 1024 : 0);
  launch<vector_bounds>(plan, "vector product",
                        {int64_t{matrices.groups} * columns.count(), sub_groups * caps.sub_group_size, local_bytes},
                        kernel);
  // The next product of these experts can then load its weights early.
  if (!kernel.admits_early) plan.settle(columns.expert_ids);
  return true;
}

}  // namespace

bool plan_vector_product(Plan& plan, const Product& product) {
  const Tensor& input = product.input;
  if (input.type != Type::f32 || !input.has_dense_rows() || !input.rows_aligned_to(16) || input.shape[0] % 8 != 0)
    return false;
  const auto has_whole_runs = [&](const Projection& one) {
    return is_float(one.weights.type) || input.shape[0] % ByteChunk::per_lane == 0;
  };
  if (!std::ranges::all_of(product.projections, has_whole_runs)) return false;
  return for_each_kernel<WeightFormats>(product, [&]<class Formats>(Formats, std::span<const Projection> projections) {
    if (!product.has_frills()) return plan_vector_launch<Formats, Frills::none>(plan, product, projections);
    // The formats that speech and embedding models come in.
    if constexpr (std::ranges::any_of(std::array{Type::f16, Type::q8_0, Type::q5_0, Type::q5_1}, Formats::contains))
      return plan_vector_launch<Formats, Frills::all>(plan, product, projections);
    return false;
  });
}

}  // namespace sickle
