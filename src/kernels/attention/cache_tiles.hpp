// How a tile of keys or values reaches the panels that the matrix units read. Each way has two stages:
// fetch() starts the copies into a slot of a ring, and panels() gives the panels once they have arrived.
#pragma once

#include "formats/formats.hpp"
#include "formats/operands.hpp"
#include "kernels/attention/live_tiles.hpp"

namespace sickle {

// One head's keys or values. Rows past the last repeat it, and are masked.
struct CacheRows {
  const std::byte* first;
  int64_t stride;
  int count, row_bytes, head_size;
  Type type;

  SICKLE_INLINE CacheRows(const Tensor& tensor, const std::byte* first)
      : first(first),
        stride(tensor.strides[1]),
        count(static_cast<int>(tensor.shape[1])),
        row_bytes(static_cast<int>(tensor.shape[0]) / tensor.block_size * tensor.block_bytes),
        head_size(static_cast<int>(tensor.shape[0])),
        type(tensor.type) {}

  [[nodiscard]] SICKLE_INLINE const std::byte* row(int key) const { return first + sycl::min(key, count - 1) * stride; }
};

// Heads are padded with zeros to `width`.
template <int width>
struct TilePanels {
  static constexpr int bytes = width / Panel::width * square_panel_bytes;

  SICKLE_INLINE static int offset(int key, int unit) {
    return unit / 8 * square_panel_bytes + Panel::offset(key, unit % 8);
  }
};

// F16 is copied straight into panels.
template <int width>
struct DirectTiles {
  static constexpr Operand operand = Operand::f16;
  static constexpr int decoded_bytes = 0;

  static constexpr int slot_bytes(int /*row_bytes*/) { return TilePanels<width>::bytes; }

  SICKLE_INLINE static void fetch(const Item& item, const CacheRows& rows, int first_key, std::byte* slot) {
    constexpr unsigned units = width / 8;
    const int unit = item.id() % units, keys_at_once = item.group_size() / units;
    int key = item.id() / units;
    if (first_key + keys_per_tile <= rows.count && rows.head_size == width) {
      const std::byte* from = rows.first + (first_key + key) * rows.stride + unit * copy_unit;
#pragma nounroll
      for (; key < keys_per_tile; key += keys_at_once, from += keys_at_once * rows.stride)
        start_copy(slot + TilePanels<width>::offset(key, unit), from);
    } else {
#pragma nounroll
      for (; key < keys_per_tile; key += keys_at_once)
        start_copy(slot + TilePanels<width>::offset(key, unit), rows.row(first_key + key) + unit * copy_unit,
                   unit * copy_unit < rows.row_bytes ? copy_unit : 0);
    }
  }

  SICKLE_INLINE static const std::byte* panels(const Item& /*item*/, const CacheRows& /*rows*/, int /*first_key*/,
                                               const std::byte* slot, std::byte* /*decoded*/,
                                               const Codebooks& /*codebooks*/) {
    return slot;
  }
};

// Other types are copied as they are, and decoded into panels.
template <int width>
struct DecodedTiles {
  static constexpr Operand operand = Operand::bf16;
  static constexpr int decoded_bytes = TilePanels<width>::bytes;

  static constexpr SpanLayout span(int row_bytes) { return {row_bytes, 2}; }
  static constexpr int slot_bytes(int row_bytes) { return keys_per_tile * span(row_bytes).slot_bytes(); }

  SICKLE_INLINE static void fetch(const Item& item, const CacheRows& rows, int first_key, std::byte* slot) {
    constexpr unsigned lanes = 4;
    const SpanLayout layout = span(rows.row_bytes);
    for (int key = item.id() / lanes; key < keys_per_tile; key += item.group_size() / lanes) {
      const std::byte* row = rows.row(first_key + key);
#pragma nounroll
      for (int at = item.id() % lanes * copy_unit; at < layout.slot_bytes(); at += lanes * copy_unit)
        start_copy(slot + key * layout.slot_bytes() + at, row - layout.skew(row) + at);
    }
  }

  SICKLE_INLINE static const std::byte* panels(const Item& item, const CacheRows& rows, int first_key,
                                               const std::byte* slot, std::byte* decoded, const Codebooks& codebooks) {
    QuantizedCacheFormats::With<F16, BF16>::visit(rows.type, [&]<class F>(F) __attribute__((always_inline)) {
      constexpr unsigned pairs = width / (2 * slice_size);
      const SpanLayout layout = span(rows.row_bytes);
      const int pair = item.id() % pairs;  // of slices, which make a block
#pragma nounroll
      for (int key = item.id() / pairs; key < keys_per_tile; key += item.group_size() / pairs) {
        const std::byte* row = slot + key * layout.slot_bytes() + layout.skew(rows.row(first_key + key));
        SlicePairs values[2]{};
        if (2 * pair * slice_size < rows.head_size) {
          const std::byte* block = row + pair * (2 * slice_size / F::block_size * F::block_bytes);
          values[0] = decode_slice<F>(block, 0, codebooks);
          values[1] = decode_slice<F>(block, 1, codebooks);
        }
#pragma unroll
        for (int unit = 0; unit < 4; ++unit)
          store(decoded + TilePanels<width>::offset(key, 4 * pair + unit),
                load<Words<4>>(&values[unit / 2][unit % 2 * 4]));
      }
    });
    return decoded;
  }

 private:
  template <class F>
  SICKLE_INLINE static SlicePairs decode_slice(const std::byte* block, int slice, const Codebooks& codebooks) {
    if constexpr (Quantized<F>) {
      return to_pairs<F>(unpack<F>(block, slice, codebooks));
    } else {
      auto pairs = load<SlicePairs>(block + slice * sizeof(SlicePairs));
#pragma unroll
      for (uint32_t& pair : pairs.at)
        pair = make_pair<operand>(pair_element<operand_for(F::type)>(pair, 0),
                                  pair_element<operand_for(F::type)>(pair, 1));
      return pairs;
    }
  }
};

}  // namespace sickle
