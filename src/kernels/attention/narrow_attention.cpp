// Attention for a few rows, which memory bandwidth bounds. Each sub-group streams keys and values through a ring of
// its own, decodes them in registers and keeps its own softmax, so none waits for another before the end.
#include "device/arrival.hpp"
#include "device/fragments.hpp"
#include "kernels/attention/blocks.hpp"
#include "kernels/attention/cache_slices.hpp"

namespace sickle {
namespace {

constexpr int max_slots = 3;
// Merging costs about as much as this many jobs.
constexpr int min_jobs_per_split = 4;
constexpr int short_task = 16;    // jobs
constexpr int header_bytes = 64;  // the queries' factors, then a flag

// A job is two fragments' worth of keys.
constexpr int keys_per_job_for(int lanes) { return 2 * fragment_columns_for(lanes); }
constexpr int keys_per_job = keys_per_job_for(sub_group_size), jobs_per_tile = keys_per_tile / keys_per_job;

// Rows this far apart must have the same skew.
constexpr int rows_at_once = fragment_columns;

// How a job's keys or values lie in a slot.
struct StagedRows {
  SpanLayout span;
  int pitch;  // NOLINT(modernize-use-default-member-init): it is no constant
  uint32_t stride;

  explicit StagedRows(const Tensor& cache)
      : span{static_cast<int>(cache.row_bytes()), cache.rows_aligned_to(copy_unit) ? copy_unit : 2},
        pitch(pitch_for(cache.rows_aligned_to(sector_bytes) ? sector_bytes : copy_unit)),
        stride(static_cast<uint32_t>(cache.strides[1])) {}

  // An odd number of steps spreads the rows over the banks. Copies are quickest if they keep the source's sectors.
  [[nodiscard]] int pitch_for(int step) const { return (ceil_div(span.slot_bytes(), step) | 1) * step; }

  // This holds for every job of the head that starts at `first`.
  [[nodiscard]] SICKLE_INLINE int offset(const std::byte* first, int key) const {
    return key * pitch + span.skew(first + key * stride);
  }
};

// A lane's share in copying one head's rows.
class RowCopier {
 public:
  SICKLE_INLINE RowCopier(const Item& item, const StagedRows& rows, const std::byte* first)
      : rows_(rows), key_(item.lane() / lanes), start_(item.lane() % lanes * copy_unit) {
    first += uint64_t{rows.stride} * key_;
    from_ = first - rows.span.skew(first) + start_;
  }

  // Rows past the `present` ones become zeros.
  SICKLE_INLINE void fetch(int first_key, int present, std::byte* slot) const {
    constexpr int step = lanes * copy_unit, steps = 4;
    const std::byte* from = from_ + uint64_t{rows_.stride} * static_cast<uint32_t>(first_key);
    const int bytes = rows_.span.slot_bytes() - start_;
    slot += key_ * rows_.pitch + start_;
    const auto each_row = [&](int at, const auto& copy) SICKLE_INLINE_LAMBDA {
#pragma unroll
      for (int key = 0; key < keys_per_job; key += rows_at_once)
        copy(slot + key * rows_.pitch + at, from + uint64_t{rows_.stride} * key + at, key_ + key);
    };
    if (present < keys_per_job) {
#pragma nounroll
      for (int at = 0; at < bytes; at += step)
        each_row(at, [&](auto* to, auto* row, int key) { start_padded_copy(to, row, key < present ? copy_unit : 0); });
      return;
    }
#pragma nounroll
    for (int at = 0; at < rows_.span.slot_bytes(); at += steps * step) {
#pragma unroll
      for (int i = 0; i < steps * step; i += step)
        if (at + i < bytes) each_row(at + i, [](auto* to, auto* row, int) { start_copy<Reuse::none>(to, row); });
    }
  }

 private:
  static constexpr int lanes = sub_group_size / rows_at_once;

  const StagedRows& rows_;
  int key_, start_;  // NOLINT(modernize-use-default-member-init): it is no constant
  const std::byte* from_;
};

// Follows the rows in a slot, and so also takes the few bytes that a block's reader may touch past their end.
struct alignas(sector_bytes) Job {
  int first_key;
  bool is_clear;
};

struct NarrowArguments : BlockedAttention {
  StagedRows staged_keys, staged_values;
  const Codebooks* codebooks;
  uint32_t* counters;
  int query_pitch, slot_bytes, slots;
  int rings_start, values_start;  // in local memory, and in a slot: zero if the values are in the keys
  bool has_list, admits_early;
};

// The place in a job of one of a lane's four keys. Narrow sub-groups leave some lanes only repeats.
SICKLE_INLINE int key_of(const Item& item, int i) {
  return i / 2 * fragment_columns + (2 * (item.lane() % quad) + i % 2) % fragment_columns;
}

// A sub-group's way through the live keys. Neighbouring sub-groups take neighbouring jobs.
class JobStream {
 public:
  // Reads only the list of tiles.
  SICKLE_INLINE JobStream(const Item& item, const NarrowArguments& of, const Block& block, int split, std::byte* rings)
      : JobStream(item, of, of.shared_rows(of.keys, block.first_head, block.batch),
                  of.shared_rows(of.values, block.first_head, block.batch)) {
    ring_ = rings + item.uniform_sub_group() * of.slots * of.slot_bytes;
    next_ = split * item.sub_groups() + item.uniform_sub_group();
    if (of.has_list) list_ = of.live.list(block.token_block, block.first_head, block.batch);
    look_ahead();
    end_ = (list_ ? list_[0] : of.live.tiles()) * jobs_per_tile;
  }

  // Copies block once many are in flight, so `meanwhile` comes after the first job's.
  template <class Meanwhile>
  SICKLE_INLINE void start(const Meanwhile& meanwhile) {
#pragma nounroll
    for (int slot = 0; slot < of_.slots; ++slot) {
      fetch();
      if (slot == 0) meanwhile();
    }
  }

  [[nodiscard]] SICKLE_INLINE bool is_over() const { return next_ - of_.slots * step_ >= end_; }

  // Waits for the oldest job.
  [[nodiscard]] SICKLE_INLINE Job arrive() const {
    wait_for_copies(of_.slots - 1);
    item_.sub_group_barrier();
    return job();
  }

  // The quad's key in one half of the job, and one of the lane's values.
  [[nodiscard]] SICKLE_INLINE const std::byte* key(int half) const { return slot() + key_offsets_[half]; }
  [[nodiscard]] SICKLE_INLINE const std::byte* value(int i) const { return slot() + value_offsets_[i]; }

  SICKLE_INLINE void release() {
    item_.sub_group_barrier();
    fetch();
  }

 private:
  SICKLE_INLINE JobStream(const Item& item, const NarrowArguments& of, const std::byte* keys, const std::byte* values)
      : item_(item),
        of_(of),
        keys_(item, of.staged_keys, keys),
        values_(item, of.staged_values, values),
        step_(of.splits * item.sub_groups()) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      key_offsets_[i / 2] =
          of.staged_keys.offset(keys, i / 2 * fragment_columns + item.lane() / quad % fragment_columns);
      value_offsets_[i] = of.values_start + of.staged_values.offset(values, key_of(item, i));
    }
  }

  [[nodiscard]] SICKLE_INLINE std::byte* slot() const { return ring_ + slot_ * of_.slot_bytes; }
  [[nodiscard]] SICKLE_INLINE Job& job() const {
    return *reinterpret_cast<Job*>(slot() + of_.slot_bytes - sizeof(Job));
  }

  // Each lane looks up one coming job. What lies past the list's end goes unused.
  SICKLE_INLINE void look_ahead() {
    const int index = sycl::min((next_ + item_.lane() * step_) / jobs_per_tile, of_.live.tiles() - 1);
    tiles_ = list_ ? list_[1 + index]
                   : LiveTile::of(index, !of_.has_mask && (index + 1) * keys_per_tile <= of_.key_count()).code;
    turn_ = 0;
  }

  SICKLE_INLINE void fetch() {
    if (next_ < end_) {
      if (turn_ == sub_group_size) look_ahead();
      const LiveTile tile{item_.from_lane(tiles_, turn_++)};
      const int first_key = tile.first_key() + (next_ & (jobs_per_tile - 1)) * keys_per_job;
      keys_.fetch(first_key, of_.key_count() - first_key, slot());
      if (of_.values_start != 0) values_.fetch(first_key, of_.key_count() - first_key, slot() + of_.values_start);
      if (item_.lane() == 0) job() = {first_key, tile.is_clear()};
    }
    commit_copies();
    next_ += step_;
    slot_ = slot_ + 1 == of_.slots ? 0 : slot_ + 1;
  }

  Item item_;
  const NarrowArguments& of_;
  RowCopier keys_, values_;
  int key_offsets_[2]{}, value_offsets_[4]{};
  const volatile int* list_ = nullptr;
  std::byte* ring_ = nullptr;
  int step_, next_ = 0, end_ = 0, slot_ = 0, turn_ = 0, tiles_ = 0;
};

SICKLE_INLINE uint32_t make_pair(Operand operand, float first, float second) {
  return operand == Operand::f16 ? sickle::make_pair<Operand::f16>(first, second)
                                 : sickle::make_pair<Operand::bf16>(first, second);
}

// While it scores, a quad has one row, and its lanes two keys from each half of the job. While it sums, a quad has
// `held` slices of the values, and its lanes two rows each.
template <int held>
struct NarrowAttention : NarrowArguments {
  using Scores = Pack<float, 4>;
  using Sums = float[held][slice_size / 2][4];

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (!target_has_fragments) return;
    if (admits_early) admit_successor();
    const Block block = this->block(sycl::min(item.group() / splits, blocks() - 1));
    const int split = item.group() - block.index * splits, row = item.lane() / quad % fragment_columns;
    std::byte* rings = item.local(rings_start);
    JobStream stream(item, *this, block, split, rings);
    const int head = block.head(row);
    const auto* masks =
        reinterpret_cast<const uint16_t*>(has_mask ? mask_row(block.token(row), head, block.batch) : nullptr);
    const float slope = mask_factor(head);
    const auto query_of = [&](int own) { return queries.row(block.token(own), block.head(own), block.batch); };
    const std::byte* own_query = query_of(item.sub_group());
    predecessor.wait(item);
    if (split >= splits) return;

    RunningSoftmax softmax;
    if (sinks && split == 0 && item.sub_group() == 0) softmax = {sinks[head] * log2_e, item.lane() % quad ? 0.F : 1.F};
    stream.start([&]() SICKLE_INLINE_LAMBDA {
#pragma nounroll
      for (int own = item.sub_group(); own < block.rows; own += item.sub_groups())
        stage_query(item, own, own < item.sub_groups() ? own_query : query_of(own));
      item.barrier();
    });
    const std::byte* query = item.local(header_bytes + sycl::min(row, block.rows - 1) * query_pitch);
    const float factor = item.local<float>()[sycl::min(row, block.rows - 1)];

    Sums sums{};
#pragma nounroll
    for (; !stream.is_over(); stream.release()) {
      const Job job = stream.arrive();
      Scores biases{};
      if (!job.is_clear || fragment_columns < 2 * quad) biases = biases_of(item, job, masks, slope);
      Scores scores = dots_of(item, stream, query);
      for (float& score : scores.at) score *= factor;
      if (soft_cap != 0)
        for (float& score : scores.at) score = capped(score);
      float top = masked_score;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        scores[i] = biases[i] == masked_score ? masked_score : scores[i] + biases[i];
        top = sycl::fmax(top, scores[i]);
      }
      top = item.reduce_lanes<quad>(top, Max{});
      if (!item.any_lane(top != masked_score)) continue;
      if (item.any_lane(top > softmax.top)) shrink(item, sums, softmax.raise(top));
      for (float& score : scores.at) softmax.total += score = softmax.weight(score);
      add_values(item, stream, scores, sums);
    }
    softmax.total = item.reduce_lanes<quad>(softmax.total, Sum{});

    item.barrier();
    const PartialRows parts{reinterpret_cast<float*>(rings), value_size(), item.sub_groups()};
    leave_part(item, parts, block.rows, sums, softmax);
    item.barrier();
    if (splits == 1) {
      write_output<8>(item, block, parts, parts.parts, 0, block.rows);
      return;
    }
    parts.merge<8>(item, 0, block.rows, parts.parts,
                   [&](int row, int place, const RunningSoftmax& total, const auto& four) {
                     float* to = partials_of(block).at(row, split);
                     store(to + place, four);
                     if (place == 0) store(to + value_size(), total);
                   });
    if (is_last_to_arrive(item, counters[block.index], splits, item.local<int>() + fragment_columns))
      write_output<8>(item, block, partials_of(block), splits, 0, block.rows);
  }

  // It is scaled into F16's range, and padded with zeros.
  SICKLE_INLINE void stage_query(const Item& item, int row, const std::byte* values) const {
    using Two = Pack<float, 2>;
    const int pairs = static_cast<int>(queries.shape[0]) / 2;
    const auto two_at = [&](int i) { return i < pairs ? reinterpret_cast<const Two*>(values)[i] : Two{}; };
    float largest = 0;
#pragma nounroll
    for (int i = item.lane(); i < pairs; i += 2 * sub_group_size)
      for (const Two& two : {two_at(i), two_at(i + sub_group_size)})
        largest = sycl::fmax(largest, sycl::fmax(sycl::fabs(two[0]), sycl::fabs(two[1])));
    const HalfScale range(item.reduce_lanes(largest, Max{}));
#pragma nounroll
    for (int i = item.lane(); i < (query_pitch - copy_unit) / 4; i += sub_group_size) {
      const Two two = two_at(i);
      item.local<uint32_t>(header_bytes + row * query_pitch)[i] =
          make_pair(operand_for(keys.type), two[0] * range.factor, two[1] * range.factor);
    }
    if (item.lane() == 0) item.local<float>()[row] = dot_factor() * range.inverse;
  }

  SICKLE_INLINE Scores biases_of(const Item& item, const Job& job, const uint16_t* masks, float slope) const {
    if (2 * (item.lane() % quad) >= fragment_columns) return {masked_score, masked_score, masked_score, masked_score};
    Scores biases{};

#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = job.first_key + key_of(item, i);
      biases[i] = key >= key_count() ? masked_score : masks ? slope * half_to_float(masks[key]) : 0;
    }
    return biases;
  }

  // The queries are A, and a quad brings one key from each half of the job as B.
  SICKLE_INLINE Scores dots_of(const Item& item, const JobStream& stream, const std::byte* query) const {
    const int slices = static_cast<int>(keys.shape[0]) / slice_size;
    float dots[2][4]{};
    SlicedCacheFormats::visit(keys.type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
#pragma nounroll
      for (int first = 0; first < slices; first += quad) {
        const int slice = first + item.lane() % quad;
        const auto a = load<SlicePairs>(query + slice * sizeof(SlicePairs));
        SlicePairs b[2];
#pragma unroll unrolled_for_fragments
        for (int half = 0; half < 2; ++half)
          b[half] = cache_slice<F>(stream.key(half), sycl::min(slice, slices - 1), *codebooks);
#pragma unroll unrolled_for_fragments
        for (int i = 0; i < slice_size / 2; ++i)
          multiply_fragments<operand_for(F::type)>(item, dots[i % 2], {a[i & ~1], 0, a[i | 1], 0},
                                                   {b[i % 2][i & ~1], b[i % 2][i | 1]});
      }
    });
    return {dots[0][0], dots[0][1], dots[1][0], dots[1][1]};
  }

  SICKLE_INLINE static void shrink(const Item& item, Sums& sums, float own_factor) {
    const float factors[] = {item.from_lane(own_factor, key_of(item, 0) * quad),
                             item.from_lane(own_factor, key_of(item, 1) * quad)};
#pragma unroll
    for (int i = 0; i < held * 2 * slice_size; ++i)
      sums[i / (2 * slice_size)][i / 4 % (slice_size / 2)][i % 4] *= factors[i % 2];
  }

  // The values are A, turned so that keys make up the depth. The weights already lie as B must.
  SICKLE_INLINE void add_values(const Item& item, const JobStream& stream, const Scores& weights, Sums& sums) const {
    SlicedCacheFormats::visit(values.type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
      constexpr Operand operand = operand_for(F::type);
      const Words<2> b{make_pair(operand, weights[0], weights[1]), make_pair(operand, weights[2], weights[3])};
#pragma unroll unrolled_for_fragments
      for (int s = 0; s < held; ++s) {
        const int slice = sycl::min(s * quads + item.lane() / quad, value_size() / slice_size - 1);
        SlicePairs pairs[4];
#pragma unroll unrolled_for_fragments
        for (int i = 0; i < 4; ++i) pairs[i] = cache_slice<F>(stream.value(i), slice, *codebooks);
#pragma unroll unrolled_for_fragments
        for (int i = 0; i < slice_size / 2; ++i) {
          TileRows a;
#pragma unroll
          for (int j = 0; j < 4; ++j) a[j] = pick_bytes(pairs[j & 2][i], pairs[j | 1][i], j % 2 ? 0x7632 : 0x5410);
          multiply_fragments<operand>(item, sums[s][i], a, b);
        }
      }
    });
  }

  SICKLE_INLINE static void leave_part(const Item& item, const PartialRows& parts, int rows, const Sums& sums,
                                       const RunningSoftmax& softmax) {
    const int own = item.lane() / quad;
    if (own < rows && item.lane() % quad == 0) store(parts.at(own, item.sub_group()) + parts.size, softmax);
#pragma unroll
    for (int i = 0; i < 2 * held; ++i) {
      const int row = 2 * (item.lane() % quad) + i % 2, first = (i / 2 * quads + own) * slice_size;
      if (row >= rows || first >= parts.size) continue;
      Pack<float, slice_size> slice;
#pragma unroll
      for (int j = 0; j < slice_size; ++j) slice[j] = sums[i / 2][j / 2][j % 2 * 2 + i % 2];
      store(parts.at(row, item.sub_group()) + first, slice);
    }
  }
};

template <int held>
bool plan_narrow_launch(Plan& plan, NarrowArguments arguments) {
  const DeviceCaps& caps = plan.caps();
  if (arguments.value_size() > held * caps.sub_group_size / quad * slice_size) return false;
  constexpr Bounds bounds{.max_group_size = held == 1 ? 512 : 256};
  const int keys_per_job = keys_per_job_for(caps.sub_group_size), jobs = ceil_div(arguments.key_count(), keys_per_job);
  if (arguments.has_list) arguments.live.plan(plan);
  arguments.split(plan, caps.compute_units, jobs / min_jobs_per_split);
  const int working = arguments.blocks() * arguments.splits, own_jobs = ceil_div(jobs, arguments.splits);

  // A short task leaves half of its multiprocessor to another, or to the next kernel.
  const int sharing = held == 1 && own_jobs <= short_task ? 2 : 1;
  const int rows = arguments.tokens_per_block * arguments.heads_per_block;
  const int fixed_bytes = arguments.rings_start = round_up(header_bytes + rows * arguments.query_pitch, cache_line);
  const int spare = static_cast<int>(caps.local_memory) / sharing - fixed_bytes - 1024;
  const int part_bytes = rows * PartialRows::floats(arguments.value_size()) * int{sizeof(float)};
  const int slots = spare / arguments.slot_bytes;
  if (slots < 1 || spare < part_bytes) return false;
  const int most = std::min(bounds.max_group_size / sharing, caps.max_group_size) / caps.sub_group_size;
  const int sub_groups = std::min({most, own_jobs, spare / part_bytes, std::max(slots / 2, 1)});
  arguments.slots = std::min({slots / sub_groups, max_slots, ceil_div(own_jobs, sub_groups)});
  arguments.admits_early = working <= caps.compute_units;
  const size_t local_bytes = fixed_bytes + sub_groups * std::max(arguments.slots * arguments.slot_bytes, part_bytes);
  // Idle work-groups hold a place on every multiprocessor, so that the next kernel's spread evenly as they start early.
  launch<bounds>(plan, "narrow attention",
                 {std::max(working, caps.compute_units), sub_groups * caps.sub_group_size, local_bytes},
                 NarrowAttention<held>{arguments});
  return true;
}

}  // namespace

bool plan_narrow_attention(Plan& plan, const Attention& attention) {
  if (!plan.caps().has_fragments() || !has_whole_slices(attention.keys) || !has_whole_slices(attention.values))
    return false;
  const int lanes = plan.caps().sub_group_size;
  if ((attention.keys.strides[1] | attention.values.strides[1]) * fragment_columns_for(lanes) % copy_unit != 0)
    return false;
  NarrowArguments arguments{BlockedAttention(attention, fragment_columns_for(lanes)), StagedRows(attention.keys),
                            StagedRows(attention.values_are_in_keys() ? attention.keys : attention.values),
                            plan.codebooks(), plan.counters()};
  arguments.query_pitch = 2 * round_up(static_cast<int>(attention.keys.shape[0]), quad * slice_size) + copy_unit;
  arguments.values_start = attention.values_are_in_keys() ? 0 : keys_per_job_for(lanes) * arguments.staged_keys.pitch;
  arguments.slot_bytes =
      arguments.values_start + keys_per_job_for(lanes) * arguments.staged_values.pitch + int{sizeof(Job)};
  arguments.has_list = attention.has_mask && LiveTiles::can_read(attention.mask);
  return plan_narrow_launch<1>(plan, arguments) || plan_narrow_launch<2>(plan, arguments) ||
         plan_narrow_launch<4>(plan, arguments);
}

}  // namespace sickle
