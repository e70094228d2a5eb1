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
  uint32_t stride;
  int count, row_bytes, head_size;
  Type type;

  SICKLE_INLINE CacheRows(const Tensor& tensor, const std::byte* first)
      : first(first),
        stride(static_cast<uint32_t>(tensor.strides[1])),
        count(static_cast<int>(tensor.shape[1])),
        row_bytes(static_cast<int>(tensor.shape[0]) / tensor.block_size * tensor.block_bytes),
        head_size(static_cast<int>(tensor.shape[0])),
        type(tensor.type) {}

  [[nodiscard]] SICKLE_INLINE const std::byte* row(int key) const {
    return first + uint64_t{static_cast<uint32_t>(sycl::min(key, count - 1))} * stride;
  }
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
    // Eight work-items take a line, and move on by whole turns of the swizzle.
    const int unit = item.id() % 8, keys_at_once = item.group_size() / 8;
    const auto each_unit = [&](const auto& copy) __attribute__((always_inline)) {
      std::byte* to = slot + Panel::offset(item.id() / 8, unit);
#pragma nounroll
      for (int key = item.id() / 8; key < keys_per_tile; key += keys_at_once, to += keys_at_once * Panel::line_bytes) {
        const std::byte* row = rows.row(first_key + key);
#pragma unroll
        for (int panel = 0; panel < width / Panel::width; ++panel)
          copy(to + panel * square_panel_bytes, row, panel * Panel::line_bytes + unit * copy_unit);
      }
    };
    if (rows.head_size == width)
      each_unit([](std::byte* to, const std::byte* row, int at) { start_copy(to, row + at); });
    else
      each_unit([&](std::byte* to, const std::byte* row, int at) {
        start_padded_copy(to, row + at, at < rows.row_bytes ? copy_unit : 0);
      });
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
    QuantizedCacheFormats::With<F16, BF16, F8_E4M3>::visit(rows.type, [&]<class F>(F) __attribute__((always_inline)) {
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
      auto pairs = load_pairs<F>(block, slice);
#pragma unroll
      for (uint32_t& pair : pairs.at)
        pair = make_pair<operand>(pair_element<operand_for(F::type)>(pair, 0),
                                  pair_element<operand_for(F::type)>(pair, 1));
      return pairs;
    }
  }
};

}  // namespace sickle
