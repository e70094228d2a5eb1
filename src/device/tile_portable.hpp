// The tile primitive in plain SYCL, for devices without matrix units.
#pragma once

#include "device/tile_layout.hpp"

namespace sickle {

class PortableTiles : public SynchronousTiles {
 public:
  template <Operand operand, Lines lines, int columns, int parts>
  SICKLE_INLINE static void start(const Item& item, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                  const std::byte* b) {
#pragma nounroll
    for (int part = 0; part < parts; ++part)
      multiply<operand, lines, columns>(item, sums.values, a[part], b + part / 4 * square_panel_bytes, part % 4);
  }

 private:
  template <Operand operand, Lines lines, int columns>
  SICKLE_INLINE static void multiply(const Item& item, float* c, const TileRows& a, const std::byte* b, int part) {
    float rows[2][tile_depth];
#pragma unroll
    for (int k = 0; k < tile_depth; k += 2) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const uint32_t pair = item.from_lane(a[k / 8 * 2 + row], item.lane() / quad * quad + k / 2 % quad);
        rows[row][k] = pair_element<operand>(pair, 0);
        rows[row][k + 1] = pair_element<operand>(pair, 1);
      }
    }
    // Unrolled, this loop makes a driver's compiler take seconds for each kernel.
#pragma nounroll
    for (int run = 0; run < columns / 8; ++run, c += 4) {
      const int column = TileSums<columns>::column(item, 2 * run);
      float sums[4] = {c[0], c[1], c[2], c[3]};
#pragma unroll
      for (int i = 0; i < tile_depth; ++i) {
        const int offset = lines == Lines::are_columns
                               ? Panel::offset(column + i % 2, 2 * part + i / 8) + i / 2 % 4 * 4
                               : run / 8 * square_panel_bytes + Panel::offset(16 * part + i, run % 8) + column % 8 * 2;
        const auto pair = load<uint32_t>(b + offset);
#pragma unroll
        for (int element = 0; element < 2; ++element) {
          const int k = lines == Lines::are_columns ? i / 2 * 2 + element : i;
          const int side = lines == Lines::are_columns ? i % 2 : element;
          sums[side] += rows[0][k] * pair_element<operand>(pair, element);
          sums[2 + side] += rows[1][k] * pair_element<operand>(pair, element);
        }
      }
      for (int i = 0; i < 4; ++i) c[i] = sums[i];
    }
  }
};

}  // namespace sickle
