// A small matrix product that a sub-group makes by itself, with both operands in registers. It is NVIDIA's mma.
// Shuffles stand in for it only so that the CPU device can test its users.
//
// A quad of lanes holds two rows of A and one column of B, and each lane the same quarter of the depth of both.
#pragma once

#include <algorithm>

#include "device/item.hpp"
#include "device/pairs.hpp"

namespace sickle {

constexpr int quad = 4;
constexpr int quads = sub_group_size / quad;

// Whether any device that runs this code has DeviceCaps::has_fragments(). If not, kernels on fragments are left empty.
constexpr bool target_has_fragments = SICKLE_SM >= 800 || !SICKLE_GPU_ONLY;

constexpr int fragment_columns_for(int lanes) { return std::min(lanes / quad, 8); }
constexpr int fragment_columns = fragment_columns_for(sub_group_size);

// For short loops around the product: whole, so that operands stay in registers. With the shuffles that stand in for
// mma unrolled too, a driver takes minutes to compile a kernel.
constexpr int unrolled_for_fragments = SICKLE_SM >= 800 ? 8 : 1;

// Pair number 2 * half + row, for the first and second half of the depth.
using TileRows = Words<4>;

// Sum number 2 * row + i is in column 2t + i, for lane t of the quad. Those past the last column repeat the first.
using FragmentSums = Pack<float, 4>;

#define SICKLE_FRAGMENTS_OF(type)                                    \
  if constexpr (operand == Operand::type)                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));

// Collective. The four sums may be part of a longer array.
template <Operand operand>
SICKLE_INLINE void multiply_fragments([[maybe_unused]] const Item& item, float* sums, const TileRows& a,
                                      const Words<2>& b) {
#if SICKLE_SM >= 800
  SICKLE_FRAGMENTS_OF(f16) SICKLE_FRAGMENTS_OF(bf16)
#else
  const int own = item.lane() % quad;
#pragma nounroll
  for (int part = 0; part < 2 * quad; ++part) {
    const int lane = part / 2;
    const bool late = part % 2;
    uint32_t rows[2], columns[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rows[i] = item.from_lane(late ? a[2 + i] : a[i], item.lane() - own + lane);
      columns[i] = item.from_lane(late ? b[1] : b[0], (2 * own + i) % fragment_columns * quad + lane);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums[i / 2] += pair_element<operand>(rows[i / 4], i % 2) * pair_element<operand>(columns[i / 2 % 2], i % 2);
  }
#endif
}

}  // namespace sickle
