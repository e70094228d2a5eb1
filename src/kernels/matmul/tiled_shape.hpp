// How a tiled product is cut up. Pure arithmetic, for any device's capabilities.
#pragma once

#include <array>
#include <optional>

#include "device/caps.hpp"

namespace sickle {

constexpr std::array tile_widths{32, 64, 128, 256};

constexpr bool is_basic_width(int width) { return width == 32 || width == 64 || width == 256; }

// As many work-items as can each have the registers that they need.
constexpr int max_tiled_group_size(int width) { return width <= 64 ? 512 : width == 128 ? 384 : 256; }

struct TiledProblem {
  std::array<int, 3> pairs;  // of rows, in each matrix of the launch
  int stages;
  int steps_per_stage;
  int row_pitch;  // of a stage's weights in local memory
  int columns;
  int matrices;  // that the columns are spread over
  bool routed;
  bool basic_widths_only;
};

struct TiledShape {
  static constexpr int header_bytes = 512;  // before the tile's columns

  int width;
  int group_size;    // a quad has a pair of rows
  int splits;        // of the depth
  int weight_depth;  // stages in flight
  int input_slots;
  int local_bytes;
};

// The quickest shape by a model of the device, of this width if one is given.
std::optional<TiledShape> choose_tiled_shape(const TiledProblem& problem, const DeviceCaps& caps,
                                             std::optional<int> width = std::nullopt);

}  // namespace sickle
