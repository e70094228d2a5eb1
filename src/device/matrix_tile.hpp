// The tile primitive: sums += A x B, with A and the sums in registers and B in local memory.
// Each target has one form of it.
#pragma once

#include "device/caps.hpp"
#include "device/tile_joint.hpp"
#include "device/tile_layout.hpp"
#include "device/tile_mma.hpp"
#include "device/tile_portable.hpp"
#include "device/tile_wgmma.hpp"

namespace sickle {

#if SICKLE_JOINT_MATRIX
using TileForm = JointTiles;
constexpr MatrixUnits target_matrix_units = MatrixUnits::joint;
#elif SICKLE_WGMMA
using TileForm = WgmmaTiles;
constexpr MatrixUnits target_matrix_units = MatrixUnits::warp_group;
#elif SICKLE_SM >= 800
using TileForm = MmaTiles;
constexpr MatrixUnits target_matrix_units = MatrixUnits::warp;
#else
using TileForm = PortableTiles;
constexpr MatrixUnits target_matrix_units = MatrixUnits::none;
#endif

// Starts sums += a x b, over a depth of 64 for every four parts of `a`. Each further 64 has its own square panel.
template <Operand operand, Lines lines = Lines::are_columns, int columns, int parts>
SICKLE_INLINE void start_tile_product(const Item& item, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                      const std::byte* b) {
  TileForm::start<operand, lines>(item, sums, a, b);
}

// Waits for all but the newest `pending` products. Their panels are then free, and with none pending so are the sums.
template <int pending, int columns>
SICKLE_INLINE void finish_tile_products(TileSums<columns>& sums) {
  TileForm::finish<pending>(sums);
}

// Keeps the compiler from moving the work that makes these rows past a product's start or end.
template <int parts>
SICKLE_INLINE void pin_tile_rows(Pack<TileRows, parts>& rows) {
  TileForm::pin(rows);
}

// A barrier after which products may read the panels that any work-item of the group has written.
SICKLE_INLINE void publish_panels(const Item& item) {
  TileForm::publish();
  item.barrier();
}

}  // namespace sickle
