// Attention for any head size and any types, in float32. It is also how a GPU without fragments generates tokens.
#include "kernels/attention/plain_attention.hpp"

#include "formats/any_type.hpp"
#include "kernels/attention/partial_rows.hpp"
#include "kernels/launch.hpp"

namespace sickle {
namespace {

using Sixteen = Pack<float, slice_size>;

SICKLE_INLINE Sixteen load_strided_slice(const Tensor& tensor, const std::byte* row, int slice) {
  const int first = slice * slice_size;
  return load_strided_run<slice_size, ElementFormats>(row + first * tensor.strides[0], tensor.type, tensor.strides[0],
                                                      static_cast<int>(tensor.shape[0]) - first);
}

// How the rows of the keys or values are read.
struct RowReader {
  int slices;
  bool reads_vectors;

  explicit RowReader(const Tensor& cache)
      : slices(static_cast<int>(ceil_div(cache.shape[0], slice_size))),
        reads_vectors(cache.shape[0] % slice_size == 0 && has_vector_runs(cache, slice_size)) {}

  SICKLE_INLINE Sixteen operator()(const Tensor& cache, const std::byte* row, int slice,
                                   const Codebooks& codebooks) const {
    Sixteen values{};
    if (QuantizedCacheFormats::visit(cache.type, [&]<class F>(F) { values = decode<F>(row, slice, codebooks); }))
      return values;
    return reads_vectors
               ? load_run<slice_size, ElementFormats>(row + slice * slice_size * cache.block_bytes, cache.type)
               : load_strided_slice(cache, row, slice);
  }
};

// A sub-group has one query and a share of the keys. Each lane scores a key, then sums a slice.
struct PlainAttention : Attention {
  Indirection indirection;
  int columns;  // of the mask
  const Codebooks* codebooks;
  RowReader read_key, read_value;
  PartialRows partials;  // with one part there are none

  void operator()(const Item& item) const {
    // Neighbours have neighbouring heads, which find each other's keys in the cache.
    const int64_t task = int64_t{item.group()} * item.sub_groups() + item.sub_group();
    const auto row = static_cast<int>(task % queries.rows()), part = static_cast<int>(task / queries.rows());
    if (part >= partials.parts) return;
    const int head = row % heads(), token = row / heads() % tokens(), batch = row / heads() / tokens();
    Sixteen* query = item.local<Sixteen>() + item.sub_group() * (read_key.slices + read_value.slices);
    Sixteen* sums = query + read_key.slices;
    for (int slice = item.lane(); slice < read_key.slices; slice += sub_group_size)
      query[slice] = load_strided_slice(queries, queries.row(token, head, batch), slice);
    for (int slice = item.lane(); slice < read_value.slices; slice += sub_group_size) sums[slice] = {};
    item.sub_group_barrier();

    RunningSoftmax softmax = sinks && part == 0 ? RunningSoftmax{sinks[head] * log2_e, 1} : RunningSoftmax{};
    const std::byte* key_rows = shared_rows(keys, head, batch);
    const std::byte* value_rows = shared_rows(values, head, batch);
    for (int first = part * sub_group_size; first < columns; first += partials.parts * sub_group_size) {
      const int column = first + item.lane(), key = column < columns ? indirection.cache_row(column, batch) : -1;
      float score = key >= 0 && key < key_count() ? 0 : masked_score;
      if (has_mask && score == 0)
        score = mask_factor(head) * (load_float(mask_row(token, head, batch) + column * mask.strides[0], mask.type) +
                                     indirection.bias(column, head, row / heads()));
      if (score != masked_score) score += score_of(dot_of(query, key_rows + key * keys.strides[1]));
      const float shrink = softmax.raise(item.reduce_lanes(score, Max{})), weight = softmax.weight(score);
      const float added = item.reduce_lanes(weight, Sum{});
      softmax.total += added;
      if (added != 0) add_values(item, sums, shrink, weight, key, value_rows);
    }
    item.sub_group_barrier();
    for (int i = item.lane(); i < partials.size; i += sub_group_size) {
      const float sum = sums[i / slice_size][i % slice_size];
      if (partials.parts > 1)
        partials.at(row, part)[i] = sum;
      else
        write(row, i, sum * softmax.normalizer());
    }
    if (partials.parts > 1 && item.lane() == 0) store(partials.at(row, part) + partials.size, softmax);
  }

  SICKLE_INLINE void write(int row, int place, float result) const {
    if (place < values.shape[0])
      output.at<float>(place, row % heads(), row / heads() % tokens(), row / heads() / tokens()) = result;
  }

  SICKLE_INLINE float dot_of(const Sixteen* query, const std::byte* key) const {
    float dot = 0;
    for (int slice = 0; slice < read_key.slices; ++slice) {
      const Sixteen part = read_key(keys, key, slice, *codebooks);
#pragma unroll
      for (int i = 0; i < slice_size; ++i) dot += part[i] * query[slice][i];
    }
    return dot;
  }

  // Each lane brings one row and its weight.
  SICKLE_INLINE void add_values(const Item& item, Sixteen* sums, float shrink, float own_weight, int own_key,
                                const std::byte* rows) const {
    for (int first = 0; first < read_value.slices; first += sub_group_size) {
      const int slice = first + item.lane();
      Sixteen added{};
#pragma nounroll
      for (int row = 0; row < sub_group_size; ++row) {
        const float weight = item.from_lane(own_weight, row);
        const int key = item.from_lane(own_key, row);
        if (weight == 0 || slice >= read_value.slices) continue;
        const Sixteen part = read_value(values, rows + key * values.strides[1], slice, *codebooks);
#pragma unroll
        for (int i = 0; i < slice_size; ++i) added[i] += weight * part[i];
      }
      if (slice >= read_value.slices) continue;
#pragma unroll
      for (int i = 0; i < slice_size; ++i) sums[slice][i] = sums[slice][i] * shrink + added[i];
    }
  }
};

void plan_merge(Plan& plan, const PlainAttention& attention) {
  launch(plan, "merge attention", {attention.queries.rows(), 2 * plan.caps().sub_group_size}, [=](const Item& item) {
    attention.partials.merge<4>(item, item.group(), item.group() + 1, attention.partials.parts,
                                [&](int row, int place, const RunningSoftmax& softmax, const Pack<float, 4>& sums) {
                                  for (int i = 0; i < 4; ++i)
                                    attention.write(row, place + i, sums[i] * softmax.normalizer());
                                });
  });
}

bool plan_in_parts(Plan& plan, PlainAttention kernel, int64_t parts) {
  const size_t row_bytes = (kernel.read_key.slices + kernel.read_value.slices) * sizeof(Sixteen);
  const int sub_groups = static_cast<int>(std::min<size_t>(4, plan.caps().local_memory / 2 / row_bytes));
  if (sub_groups == 0) return false;
  const int64_t tasks = kernel.queries.rows() * parts;
  const int size = kernel.read_value.slices * slice_size;
  kernel.partials = {parts > 1 ? plan.scratch<float>(tasks * PartialRows::floats(size)) : nullptr, size,
                     static_cast<int>(parts)};
  launch(plan, "plain attention",
         {ceil_div(tasks, sub_groups), sub_groups * plan.caps().sub_group_size, sub_groups * row_bytes}, kernel);
  if (parts > 1) plan_merge(plan, kernel);
  return true;
}

}  // namespace

bool plan_plain_attention(Plan& plan, const Attention& attention, const Indirection& indirection) {
  const int columns =
      indirection.lists.shape[0] > 0 ? static_cast<int>(indirection.lists.shape[0]) : attention.key_count();
  const PlainAttention kernel{
      attention, indirection, columns, plan.codebooks(), RowReader(attention.keys), RowReader(attention.values)};
  // Only many sub-groups at once hide the latency of their loads, so those of a few queries share out the keys.
  constexpr int64_t tasks_per_unit = 64, min_keys = 64;
  const int64_t parts =
      std::min(tasks_per_unit * plan.caps().compute_units / attention.queries.rows(), columns / min_keys);
  return (parts > 1 && plan.attempt([&] { return plan_in_parts(plan, kernel, parts); })) ||
         plan_in_parts(plan, kernel, 1);
}

}  // namespace sickle
