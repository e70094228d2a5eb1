// The tile primitive on Hopper. Four sub-groups make each call together, and go on while it runs.
#pragma once

#include "device/tile_layout.hpp"

#if SICKLE_WGMMA

namespace sickle {

// clang-format off
#define SICKLE_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define SICKLE_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SICKLE_NAMES_32 SICKLE_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SICKLE_NAMES_64 SICKLE_NAMES_32 ",%16,%17,%18,%19" SICKLE_TEN(2) ",%30,%31"
#define SICKLE_NAMES_128 SICKLE_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39" SICKLE_TEN(4) SICKLE_TEN(5) ",%60,%61,%62,%63"
#define SICKLE_NAMES_256 SICKLE_NAMES_128 ",%64,%65,%66,%67,%68,%69" SICKLE_TEN(7) SICKLE_TEN(8) SICKLE_TEN(9) \
  SICKLE_TEN(10) SICKLE_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define SICKLE_SUMS_8(i) "+f"(c[i]), "+f"(c[(i) + 1]), "+f"(c[(i) + 2]), "+f"(c[(i) + 3])
#define SICKLE_SUMS_16(i) SICKLE_SUMS_8(i), SICKLE_SUMS_8((i) + 4)
#define SICKLE_SUMS_32(i) SICKLE_SUMS_16(i), SICKLE_SUMS_16((i) + 8)
#define SICKLE_SUMS_64(i) SICKLE_SUMS_32(i), SICKLE_SUMS_32((i) + 16)
#define SICKLE_SUMS_128(i) SICKLE_SUMS_64(i), SICKLE_SUMS_64((i) + 32)
#define SICKLE_SUMS_256(i) SICKLE_SUMS_128(i), SICKLE_SUMS_128((i) + 64)
#define SICKLE_WGMMA_OF(n, type)                                                                                \
  if constexpr (columns == (n) && operand == Operand::type)                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #type "." #type " {" SICKLE_NAMES_##n "}, "  \
                 "{%[a0],%[a1],%[a2],%[a3]}, %[b], 1, 1, 1, %[transposed];"                                     \
                 : SICKLE_SUMS_##n(0)                                                                           \
                 : [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]), [b] "l"(descriptor),         \
                   [transposed] "n"(int{lines == Lines::are_rows}));
#define SICKLE_WGMMA_ANY(n) SICKLE_WGMMA_OF(n, f16) SICKLE_WGMMA_OF(n, bf16)
// clang-format on

class WgmmaTiles {
 public:
  template <Operand operand, Lines lines, int columns, int parts>
  SICKLE_INLINE static void start(const Item& /*item*/, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                  const std::byte* b) {
    pin(a);
    pin(sums.values);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int part = 0; part < parts; ++part)
      multiply<operand, lines, columns>(sums.values, a[part], b + part / 4 * square_panel_bytes, part % 4);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int pending, int columns>
  SICKLE_INLINE static void finish(TileSums<columns>& sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
    if constexpr (pending == 0) pin(sums.values);
  }

  SICKLE_INLINE static void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  template <int n>
  SICKLE_INLINE static void pin(float (&values)[n]) {
#pragma unroll
    for (float& value : values) asm volatile("" : "+f"(value));
  }

  template <int n>
  SICKLE_INLINE static void pin(Pack<TileRows, n>& parts) {
#pragma unroll
    for (int i = 0; i < 4 * n; ++i) asm volatile("" : "+r"(parts[i / 4][i % 4]));
  }

 private:
  template <Operand operand, Lines lines, int columns>
  SICKLE_INLINE static void multiply(float* c, const TileRows& a, const std::byte* b, int part) {
    // In units of 16 bytes: the start, from panel to panel, and from eight lines to the next; then the swizzle.
    const uint32_t start = local_address(b) / 16 + part * (lines == Lines::are_rows ? 16 * Panel::line_bytes : 32) / 16;
    const uint64_t descriptor =
        (start + (square_panel_bytes / 16 << 16)) | uint64_t{Panel::alignment / 16} << 32 | uint64_t{1} << 62;
    SICKLE_WGMMA_ANY(16) SICKLE_WGMMA_ANY(32) SICKLE_WGMMA_ANY(64) SICKLE_WGMMA_ANY(128) SICKLE_WGMMA_ANY(256)
  }
};

}  // namespace sickle

#endif
