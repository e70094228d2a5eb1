// Where the tile primitive's operands are, in all of its forms.
//
// A quad of lanes holds two rows. Of a row's 16 values of A, lane t of the quad has 2t, 2t+1, 2t+8 and 2t+9;
// of every 8 sums it has 2t and 2t+1. That is the layout of NVIDIA's mma and wgmma, and the other forms
// follow it at any sub-group width.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/async_copy.hpp"
#include "device/fragments.hpp"

namespace sickle {

constexpr int tile_depth = 16;

template <int columns>
struct TileSums {
  static constexpr int per_row = columns / quad;
  float values[2 * per_row];

  // Sum `i` of this lane's share of a row.
  SICKLE_INLINE float& at(int row, int i) { return values[i / 2 * 4 + 2 * row + i % 2]; }
  SICKLE_INLINE static int column(const Item& item, int i) { return i / 2 * 8 + 2 * (item.id() % quad) + i % 2; }
};

// B is kept in panels: lines of 64 values, whose 16-byte units are shuffled so that neither a line nor a
// column of units has a bank conflict. joint_matrix knows no shuffles, and gets whole squares of 16 x 16.
struct Panel {
  static constexpr int width = 64;
  static constexpr int line_bytes = 2 * width;
  static constexpr int alignment = 8 * line_bytes;

  static constexpr int offset(int line, int unit) {
    if (SICKLE_JOINT_MATRIX) return (line / 16 * 128 + unit / 2 * 32 + line % 16 * 2 + unit % 2) * copy_unit;
    return line * line_bytes + (unit ^ (line & 7)) * copy_unit;
  }

  // Where the first panel can start in a launch's local memory, which needs `alignment` bytes to spare.
  SICKLE_INLINE static std::byte* align([[maybe_unused]] std::byte* local) {
#if SICKLE_WGMMA || (SICKLE_SM && SICKLE_JOINT_MATRIX)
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

// The rest of a form whose products are over once they have started.
struct SynchronousTiles {
  template <class Registers>
  SICKLE_INLINE static void pin(Registers& /*registers*/) {}

  template <int pending, int columns>
  SICKLE_INLINE static void finish(TileSums<columns>& /*sums*/) {}

  SICKLE_INLINE static void publish() {}
};

}  // namespace sickle
