// The tile primitive on NVIDIA's mma, from compute capability 8.0.
#pragma once

#include "device/tile_layout.hpp"

#if SICKLE_SM >= 800

namespace sickle {

#define SICKLE_LOAD_MATRICES(how, address)                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])       \
               : "r"(local_address(address))                                          \
               : "memory")

class MmaTiles : public SynchronousTiles {
 public:
  template <Operand operand, Lines lines, int columns, int parts>
  SICKLE_INLINE static void start(const Item& item, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                  const std::byte* b) {
#pragma unroll
    for (int part = 0; part < parts; ++part)
      multiply<operand, lines, columns>(item, sums.values, a[part], b + part / 4 * square_panel_bytes, part % 4);
  }

 private:
  template <Operand operand, Lines lines, int columns>
  SICKLE_INLINE static void multiply(const Item& item, float* c, const TileRows& a, const std::byte* b, int part) {
    // Each lane names one line of four 8 x 8 matrices: both halves of the depth, for two runs of 8 columns.
    const int line = item.lane() % 8, depth_half = item.lane() / 8 % 2, run = item.lane() / 16;
#pragma unroll
    for (int first = 0; first < columns; first += 16) {
      Words<4> pairs;
      if constexpr (lines == Lines::are_columns) {
        SICKLE_LOAD_MATRICES("", b + Panel::offset(first + 8 * run + line, 2 * part + depth_half));
      } else {
        const std::byte* panel = b + first / Panel::width * square_panel_bytes;
        SICKLE_LOAD_MATRICES(".trans", panel + Panel::offset(16 * part + 8 * depth_half + line, first / 8 % 8 + run));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half, c += 4)
        multiply_fragments<operand>(item, c, a, {pairs[2 * half], pairs[2 * half + 1]});
    }
  }
};

}  // namespace sickle

#endif
