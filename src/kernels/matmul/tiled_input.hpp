// The input of a tiled product: 16-bit panels, laid out in global memory just as the matrix units read them.
#pragma once

#include "device/matrix_tile.hpp"
#include "kernels/matmul/weight_stage.hpp"

namespace sickle {

struct alignas(8) TileColumn {
  static constexpr int unused = -1;

  int index;    // among the product's columns
  float scale;  // for its sums
};

// Columns that share a matrix are gathered into tiles of `width`.
struct Tiling {
  static constexpr int unused = -1;

  int width;
  int tiles;
  int tiles_per_matrix;        // if the columns are not routed
  const int* tile_experts;     // if they are: each tile's expert, or unused,
  const int* ordered_columns;  // and the columns in the tiles' order

  static Tiling of(const Columns& columns, int width);

  // Adds the launch that fills the last two.
  void sort_by_expert(Plan& plan, const Columns& columns);
};

struct TiledInput {
  std::byte* panels;    // for each tile, a panel for each step
  TileColumn* columns;  // `width` for each tile
  int first_tile, tiles, stages;
  StageOrder order;
  Operand operand;
};

void plan_tiled_input(Plan& plan, const Columns& columns, const Tiling& tiling, const TiledInput& input);

}  // namespace sickle
