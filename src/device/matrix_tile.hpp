// The tile primitive: sums += A x B, with A and the sums in registers and B in local memory.
//
// A quad of lanes holds two rows. Of a row's 16 values of A, lane t of the quad has 2t, 2t+1, 2t+8 and 2t+9;
// of every 8 sums it has 2t and 2t+1. That is the layout of NVIDIA's mma and wgmma, and plain SYCL
// follows it at any sub-group width. With wgmma, four sub-groups make each call together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/async_copy.hpp"
#include "device/pairs.hpp"

namespace sickle {

constexpr int quad = 4;
constexpr int tile_depth = 16;

// Pair number 2 * half + row, for the first and second half of the depth.
using TileRows = Words<4>;

template <int columns>
struct TileSums {
  static constexpr int per_row = columns / quad;
  float values[2 * per_row];

  // Sum `i` of this lane's share of a row.
  SICKLE_INLINE float& at(int row, int i) { return values[i / 2 * 4 + 2 * row + i % 2]; }
  SICKLE_INLINE static int column(const Item& item, int i) { return i / 2 * 8 + 2 * (item.id() % quad) + i % 2; }
};

// B is kept in panels: lines of 64 values, whose 16-byte units are shuffled so that neither a line nor a
// column of units has a bank conflict.
struct Panel {
  static constexpr int width = 64;
  static constexpr int line_bytes = 2 * width;
  static constexpr int alignment = 8 * line_bytes;

  static constexpr int offset(int line, int unit) { return line * line_bytes + (unit ^ (line & 7)) * copy_unit; }

  // Where the first panel can start in a launch's local memory, which needs `alignment` bytes to spare.
  SICKLE_INLINE static std::byte* align([[maybe_unused]] std::byte* local) {
#if SICKLE_WGMMA
    local += -local_address(local) % alignment;
#endif
    return local;
  }
};

enum class Lines : uint8_t {
  are_columns,  // one panel; a line is a column of B, 64 deep
  are_rows,     // a panel of 64 lines for every 64 columns; a line is a row of B
};
constexpr int square_panel_bytes = Panel::width * Panel::line_bytes;

namespace tile_detail {

#if SICKLE_WGMMA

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

template <Operand operand, Lines lines, int columns>
SICKLE_INLINE void multiply(const Item& /*item*/, float* c, const TileRows& a, const std::byte* b, int part) {
  // In units of 16 bytes: the start, from panel to panel, and from eight lines to the next; then the swizzle.
  const uint32_t start = local_address(b) / 16 + part * (lines == Lines::are_rows ? 16 * Panel::line_bytes : 32) / 16;
  const uint64_t descriptor =
      (start + (square_panel_bytes / 16 << 16)) | uint64_t{Panel::alignment / 16} << 32 | uint64_t{1} << 62;
  SICKLE_WGMMA_ANY(16) SICKLE_WGMMA_ANY(32) SICKLE_WGMMA_ANY(64) SICKLE_WGMMA_ANY(128) SICKLE_WGMMA_ANY(256)
}

#elif SICKLE_SM >= 800

#define SICKLE_MMA_OF(type)                                          \
  if constexpr (operand == Operand::type)                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(pairs[2 * half]), "r"(pairs[2 * half + 1]));
#define SICKLE_LOAD_MATRICES(how, address)                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])       \
               : "r"(local_address(address))                                          \
               : "memory")

template <Operand operand, Lines lines, int columns>
SICKLE_INLINE void multiply(const Item& item, float* c, const TileRows& a, const std::byte* b, int part) {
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
    for (int half = 0; half < 2; ++half, c += 4) {
      SICKLE_MMA_OF(f16) SICKLE_MMA_OF(bf16)
    }
  }
}

#else

template <Operand operand, Lines lines, int columns>
SICKLE_INLINE void multiply(const Item& item, float* c, const TileRows& a, const std::byte* b, int part) {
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

#endif

// Keeps the compiler from moving work on these registers across an asynchronous product's start or end.
template <int n>
SICKLE_INLINE void pin([[maybe_unused]] float (&values)[n]) {
#if SICKLE_WGMMA
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value));
#endif
}

template <int n>
SICKLE_INLINE void pin([[maybe_unused]] Pack<TileRows, n>& parts) {
#if SICKLE_WGMMA
#pragma unroll
  for (int i = 0; i < 4 * n; ++i) asm volatile("" : "+r"(parts[i / 4][i % 4]));
#endif
}

}  // namespace tile_detail

// Starts sums += a x b, over a depth of 64 for every four parts of `a`. Each further 64 has its own square panel.
template <Operand operand, Lines lines = Lines::are_columns, int columns, int parts>
SICKLE_INLINE void start_tile_product(const Item& item, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                      const std::byte* b) {
  tile_detail::pin(a);
  tile_detail::pin(sums.values);
#if SICKLE_WGMMA
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
#if SICKLE_SM >= 800
#pragma unroll
#else
#pragma nounroll
#endif
  for (int part = 0; part < parts; ++part)
    tile_detail::multiply<operand, lines, columns>(item, sums.values, a[part], b + part / 4 * square_panel_bytes,
                                                   part % 4);
#if SICKLE_WGMMA
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

// Waits for all but the newest `pending` products. Their panels are then free, and with none pending so are the sums.
template <int pending, int columns>
SICKLE_INLINE void finish_tile_products(TileSums<columns>& sums) {
#if SICKLE_WGMMA
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
#endif
  if constexpr (pending == 0) tile_detail::pin(sums.values);
}

// A barrier after which products may read the panels that any work-item of the group has written.
SICKLE_INLINE void publish_panels(const Item& item) {
#if SICKLE_WGMMA
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  item.barrier();
}

}  // namespace sickle
