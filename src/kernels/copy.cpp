// The ops that move values and may change their type: copies, and gathering or scattering rows by index.
// Each cuts its two tensors into the widest pieces that both allow, and gives a work-item one piece.
#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "formats/any_type.hpp"
#include "formats/encoders.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"
#include "kernels/ops.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

using NumberFormats = ElementFormats::With<I32>;

// One side of a move. With `indices`, `tensor` has the shape of the rows that are moved, and its row (i1, i2, i3)
// stands for row number indices(i1, i2, i3) of the `table_rows` in that matrix. The indices repeat to fill the shape.
struct Side {
  Tensor tensor;
  std::optional<Tensor> indices;
  int64_t table_rows = 0;

  // Whether the side can be cut into aligned pieces of so many bytes.
  [[nodiscard]] bool splits_into(int64_t bytes) const {
    if (bytes == tensor.block_bytes && tensor.block_size == 1) return true;
    return tensor.has_dense_rows() && tensor.row_bytes() % bytes == 0 && has_aligned_rows(bytes);
  }

  // The step between picked rows counts even when only one is picked.
  [[nodiscard]] bool has_aligned_rows(int64_t bytes) const {
    return tensor.rows_aligned_to(bytes) && (!indices || tensor.strides[1] % bytes == 0);
  }
};

Side picked_rows(Tensor table, const Tensor& indices, const Extents& shape) {
  const int64_t table_rows = table.shape[1];
  table.shape = shape;
  return {table, indices, table_rows};
}

// A dense tensor becomes one row, which splits into wider pieces and needs no division.
Side every_row(const Tensor& tensor) {
  return {tensor.is_dense() ? reshaped(tensor, {tensor.elements(), 1, 1, 1}) : tensor};
}

// Finds the pieces of a side by their number.
class Pieces {
 public:
  Pieces(const Side& side, int64_t per_row, int64_t stride)
      : tensor_(side.tensor),
        indices_(side.indices.value_or(Tensor{})),
        places_({per_row, tensor_.shape[1], tensor_.shape[2], tensor_.shape[3]}),
        index_rows_(indices_.shape[1]),
        index_matrices_(indices_.shape[2]),
        table_rows_(side.table_rows),
        count_(per_row * tensor_.rows()),
        picks_(side.indices.has_value()),
        is_one_row_(!picks_ && tensor_.rows() == 1) {
    tensor_.strides[0] = stride;
  }

  static Pieces of_bytes(const Side& side, int bytes) {
    const Tensor& tensor = side.tensor;
    return {side, tensor.row_bytes() / bytes, tensor.has_dense_rows() ? bytes : tensor.strides[0]};
  }

  static Pieces of_values(const Side& side, int values) {
    const Tensor& tensor = side.tensor;
    return {side, tensor.shape[0] / values, tensor.strides[0] * (values / tensor.block_size)};
  }

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] Type type() const { return tensor_.type; }

  // Null where an index is out of range: such a row reads as zeros, and is not written.
  [[nodiscard]] SICKLE_INLINE std::byte* operator[](int64_t piece) const {
    if (is_one_row_) return tensor_.data + piece * tensor_.strides[0];
    Coordinates place = places_.element(piece);
    if (picks_) {
      const std::byte* index = address(indices_, {place.i1, place.i2 % index_rows_, place.i3 % index_matrices_, 0});
      place.i1 = indices_.type == Type::i64 ? load<int64_t>(index) : load<int32_t>(index);
      if (place.i1 < 0 || place.i1 >= table_rows_) return nullptr;
    }
    return address(tensor_, place);
  }

 private:
  Tensor tensor_, indices_;
  Indexer places_;
  Divisor index_rows_, index_matrices_;
  int64_t table_rows_, count_;
  bool picks_, is_one_row_;
};

template <class T>
SICKLE_INLINE void move_piece(const std::byte* from, std::byte* to) {
  store(to, from ? load<T>(from) : T{});
}

bool plan_byte_move(Plan& plan, const Side& from, const Side& to) {
  int bytes = 16;
  while (bytes > 0 && !(from.splits_into(bytes) && to.splits_into(bytes))) bytes /= 2;
  if (bytes == 0) return false;
  const Pieces sources = Pieces::of_bytes(from, bytes);
  const Pieces targets = Pieces::of_bytes(to, bytes);
  for_each(plan, "move_bytes", targets.count(), [=](int64_t piece) SICKLE_INLINE_LAMBDA {
    const std::byte* source = sources[piece];
    std::byte* target = targets[piece];
    if (!target) return;
    switch (bytes) {
      case 16: move_piece<Words<4>>(source, target); break;
      case 8: move_piece<uint64_t>(source, target); break;
      case 4: move_piece<uint32_t>(source, target); break;
      case 2: move_piece<uint16_t>(source, target); break;
      default: move_piece<uint8_t>(source, target); break;
    }
  });
  return true;
}

template <int n>
SICKLE_INLINE void convert_piece(const std::byte* from, Type from_type, std::byte* to, Type to_type) {
  store_run<n, NumberFormats>(to, to_type, from ? load_run<n, NumberFormats>(from, from_type) : Pack<float, n>{});
}

bool plan_converting_move(Plan& plan, const Side& from, const Side& to) {
  const bool wide = from.splits_into(4 * from.tensor.block_bytes) && to.splits_into(4 * to.tensor.block_bytes);
  const Pieces sources = Pieces::of_values(from, wide ? 4 : 1);
  const Pieces targets = Pieces::of_values(to, wide ? 4 : 1);
  for_each(plan, "convert", targets.count(), [=](int64_t piece) SICKLE_INLINE_LAMBDA {
    const std::byte* source = sources[piece];
    std::byte* target = targets[piece];
    if (!target) return;
    if (wide)
      convert_piece<4>(source, sources.type(), target, targets.type());
    else
      convert_piece<1>(source, sources.type(), target, targets.type());
  });
  return true;
}

bool plan_encoding_move(Plan& plan, const Side& from, const Side& to) {
  if (from.tensor.shape[0] % cache_block_size != 0) return false;
  const Pieces sources = Pieces::of_values(from, cache_block_size);
  const Pieces targets = Pieces::of_values(to, cache_block_size);
  const bool vectors = from.tensor.type == Type::f32 && from.splits_into(16);
  const int64_t stride = from.tensor.strides[0];
  for_each(plan, "encode", targets.count(), [=, codebooks = plan.codebooks()](int64_t block) SICKLE_INLINE_LAMBDA {
    const std::byte* source = sources[block];
    std::byte* target = targets[block];
    if (!target) return;
    Pack<float, cache_block_size> values;
    if (vectors) {
      values = load<decltype(values)>(source);
    } else {
      decltype(values) gathered;  // indexed at run time, so kept apart from the registers above
#pragma nounroll
      for (int i = 0; i < cache_block_size; ++i) gathered[i] = load_float(source + i * stride, sources.type());
      values = gathered;
    }
    QuantizedCacheFormats::visit(targets.type(),
                                 [&]<class F>(F) SICKLE_INLINE_LAMBDA { F::encode(values.at, target, *codebooks); });
  });
  return true;
}

// A kernel of its own, so that writes to a KV cache keep their values in registers.
bool plan_weight_encoding_move(Plan& plan, const Side& from, const Side& to) {
  const int size = to.tensor.block_size;
  if (from.tensor.shape[0] % size != 0) return false;
  const Pieces sources = Pieces::of_values(from, size);
  const Pieces targets = Pieces::of_values(to, size);
  const int64_t stride = from.tensor.strides[0];
  for_each(plan, "encode_weights", targets.count(), [=, codebooks = plan.codebooks()](int64_t block) {
    const std::byte* source = sources[block];
    std::byte* target = targets[block];
    if (!target) return;
    float values[BlockEncoder::max_size];
#pragma nounroll
    for (int i = 0; i < size; ++i) values[i] = load_float(source + i * stride, sources.type());
    BlockEncoder encoder(values, target, *codebooks);
    WeightOnlyEncodings::visit(targets.type(), [&](auto format) SICKLE_INLINE_LAMBDA { encoder(format); });
  });
  return true;
}

bool plan_decoding_move(Plan& plan, const Side& from, const Side& to) {
  if (to.tensor.shape[0] % slice_size != 0) return false;
  const Pieces blocks = Pieces::of_values(from, from.tensor.block_size);
  const Pieces targets = Pieces::of_values(to, slice_size);
  const Divisor slices_per_block(from.tensor.block_size / slice_size);
  const bool vectors = to.splits_into(16);
  const int64_t stride = to.tensor.strides[0];
  for_each(plan, "decode", targets.count(), [=, codebooks = plan.codebooks()](int64_t piece) SICKLE_INLINE_LAMBDA {
    const auto [block, slice] = slices_per_block.divide(piece);
    Pack<float, slice_size> weights{};
    if (const std::byte* source = blocks[block])
      weights = decode_run<slice_size>(source, blocks.type(), slice * slice_size, *codebooks);
    if (vectors)
      store_run(targets[piece], targets.type(), weights);
    else
      store_strided_run(targets[piece], targets.type(), stride, weights);
  });
  return true;
}

// Pairs the values of two sides in the order of their coordinates.
bool plan_move(Plan& plan, const Side& from, const Side& to) {
  const Type source = from.tensor.type;
  const Type target = to.tensor.type;
  if (source == target) return plan_byte_move(plan, from, to);
  if (NumberFormats::contains(source) && NumberFormats::contains(target)) return plan_converting_move(plan, from, to);
  if (is_float(source) && QuantizedCacheFormats::contains(target)) return plan_encoding_move(plan, from, to);
  if (is_float(source) && WeightOnlyEncodings::contains(target)) return plan_weight_encoding_move(plan, from, to);
  return QuantizedFormats::contains(source) && is_float(target) && plan_decoding_move(plan, from, to);
}

constexpr int transpose_tile = 32;

// For equal shapes, where `from` is dense along its second dimension and `to` along its first. A tile passes through
// local memory, so that both are accessed in whole cache lines. Values of equal types pass as bits.
void plan_transposing_move(Plan& plan, const Tensor& from, const Tensor& to) {
  constexpr int tile = transpose_tile;
  constexpr int pitch = tile + 1;  // puts a column's values in different banks
  constexpr int lines_at_once = 8;
  const Extents tiles{ceil_div(to.shape[0], tile), ceil_div(to.shape[1], tile), to.shape[2], to.shape[3]};
  const Grid grid{tiles[0] * tiles[1] * tiles[2] * tiles[3], tile * lines_at_once, tile * pitch * sizeof(uint32_t)};
  for_each_group(plan, "transpose", grid, [=, places = Indexer(tiles)](const Item& item, int64_t number) {
    auto* staged = item.local<uint32_t>();
    const int along = item.id() % tile;
    Coordinates corner = places.element(number);
    corner.i0 *= tile;
    corner.i1 *= tile;
    const auto width = static_cast<int>(std::min<int64_t>(to.shape[0] - corner.i0, tile));
    const auto height = static_cast<int>(std::min<int64_t>(to.shape[1] - corner.i1, tile));

    // Clamped rather than skipped at the edges, so that all of a work-item's loads are in flight together.
    const std::byte* source = address(from, corner) + std::min(along, height - 1) * from.strides[1];
    Words<tile / lines_at_once> bits;
#pragma unroll
    for (int i = 0; i < tile / lines_at_once; ++i) {
      const std::byte* value = source + std::min(item.id() / tile + i * lines_at_once, width - 1) * from.strides[0];
      bits[i] = from.block_bytes == 4 ? load<uint32_t>(value) : load<uint16_t>(value);
    }
#pragma unroll
    for (int i = 0; i < tile / lines_at_once; ++i)
      staged[along * pitch + item.id() / tile + i * lines_at_once] = bits[i];
    item.barrier();

    std::byte* target = address(to, corner) + along * to.strides[0];
    for (int line = item.id() / tile; line < height && along < width; line += lines_at_once) {
      const auto* value = reinterpret_cast<const std::byte*>(&staged[line * pitch + along]);
      std::byte* place = target + line * to.strides[1];
      if (from.type != to.type)
        convert_piece<1>(value, from.type, place, to.type);
      else if (to.block_bytes == 4)
        store(place, load<uint32_t>(value));
      else
        store(place, load<uint16_t>(value));
    }
  });
}

// Renumbers the dimensions of two tensors of equal shape alike, so that the steps of `by` rise from `first` on.
void sort_dimensions(Tensor& by, Tensor& other, int first) {
  std::array order{0, 1, 2, 3};
  std::ranges::sort(std::span(order).subspan(first), {},
                    [&](int d) { return std::pair(by.shape[d] == 1, by.strides[d]); });
  for (Tensor* tensor : {&by, &other}) {
    const Tensor before = *tensor;
    for (size_t d = 0; d < order.size(); ++d) {
      tensor->shape[d] = before.shape[order[d]];
      tensor->strides[d] = before.strides[order[d]];
    }
  }
}

bool plan_copy(Plan& plan, const Node& node) {
  Tensor from = node.input(0);
  Tensor to = node.output;
  if (from.block_size != 1 || to.block_size != 1) return plan_move(plan, every_row(from), every_row(to));

  if (to.is_dense())
    to = reshaped(to, from.shape);
  else if (from.is_dense())
    from = reshaped(from, to.shape);
  if (from.shape == to.shape) {
    sort_dimensions(to, from, 0);
    const bool is_stageable =
        (from.block_bytes == 2 || from.block_bytes == 4) &&
        (from.type == to.type || (NumberFormats::contains(from.type) && NumberFormats::contains(to.type)));
    Tensor source = from;
    Tensor target = to;
    sort_dimensions(source, target, 1);
    // A thinner matrix would leave most of each tile empty, and wastes little of a cache line without one.
    if (is_stageable && source.strides[1] < source.strides[0] &&
        std::min(source.shape[0], source.shape[1]) >= transpose_tile / 4) {
      plan_transposing_move(plan, source, target);
      return true;
    }
  }
  return plan_move(plan, every_row(from), every_row(to));
}

bool is_index(const Tensor& tensor) { return tensor.type == Type::i32 || tensor.type == Type::i64; }

bool plan_get_rows(Plan& plan, const Node& node) {
  const Side rows = picked_rows(node.input(0), node.input(1), node.output.shape);
  return is_index(node.input(1)) && plan_move(plan, rows, every_row(node.output));
}

bool plan_set_rows(Plan& plan, const Node& node) {
  const Side rows = picked_rows(node.output, node.input(1), node.input(0).shape);
  return is_index(node.input(1)) && plan_move(plan, every_row(node.input(0)), rows);
}

// The gradients that share an index are chained, and the first of them sums the chain: no atomics, so the order of
// the sum is fixed, and the work does not grow with the table's rows times the indices.
bool plan_get_rows_back(Plan& plan, const Node& node) {
  struct Link {
    int32_t next;  // zero at the end of a chain
    bool is_first;
  };
  const Tensor& gradients = node.input(0);
  const Tensor& indices = node.input(1);
  const Tensor& table = node.output;
  const int64_t count = indices.shape[0];
  if (!is_float(gradients.type) || indices.type != Type::i32 || table.type != Type::f32) return false;
  if (count > gradients.shape[1] || count > Plan::scratch_budget / int64_t{sizeof(Link)}) return false;

  Link* links = plan.scratch<Link>(count);
  const Indexer places(table.shape);
  for_each(plan, "chain_rows", std::max(table.elements(), count), [=](int64_t i) SICKLE_INLINE_LAMBDA {
    if (i < table.elements()) store(address(table, places.element(i)), 0.f);
    if (i >= count) return;
    const int32_t index = indices.at<int32_t>(i);
    Link link{0, index >= 0 && index < table.shape[1]};
    for (int32_t other = 0; other < count && link.next == 0; ++other) {
      if (indices.at<int32_t>(other) != index) continue;
      if (other < i) link.is_first = false;
      if (other > i) link.next = other;
    }
    links[i] = link;
  });
  for_each(plan, "sum_rows_back", table.shape[0] * count,
           [=, columns = Divisor(table.shape[0])](int64_t i) SICKLE_INLINE_LAMBDA {
             const auto [first, column] = columns.divide(i);
             if (!links[first].is_first) return;
             float sum = 0;
             int64_t row = first;
             do {
               sum += load_float(address(gradients, {column, row, 0, 0}), gradients.type);
               row = links[row].next;
             } while (row != 0);
             table.at<float>(column, indices.at<int32_t>(first)) = sum;
           });
  return true;
}

constexpr OpRow rows[] = {
    {Op::dup, 1, 0, plan_copy},          {Op::cont, 1, 0, plan_copy},
    {Op::cpy, 2, 0, plan_copy},          {Op::get_rows, 2, 0, plan_get_rows},
    {Op::set_rows, 3, 0, plan_set_rows}, {Op::get_rows_back, 2, 0, plan_get_rows_back},
};

}  // namespace

OpRows copy_ops() { return rows; }

}  // namespace sickle
