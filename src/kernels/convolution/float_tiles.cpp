// Any convolution, in float32 arithmetic.
#include "kernels/convolution/convolution.hpp"

namespace sickle {
namespace {

// The product of filters and patches, with patches read straight from the image. A work-group is a square. In each
// step its rows bring one tap each into local memory, and then each row applies its own filters.
template <int filters_per_row>
struct ConvolveTiles {
  static constexpr int side = 16;
  static constexpr int patches_per_column = 4;
  static constexpr int tile_patches = side * patches_per_column;
  static constexpr int tile_filters = side * filters_per_row;

  struct Staged {
    Run<patches_per_column> samples[side][side];
    Run<filters_per_row> weights[side][side];
  };

  Convolution c;
  Indexer tiles, places, taps;

  static void add_to(Plan& plan, const Convolution& c) {
    const Extents tiles{ceil_div(c.filter_count, tile_filters), c.x_phases.count, c.y_phases.count,
                        ceil_div(c.patches.count(), tile_patches)};
    launch(plan, "float convolution", {tiles[0] * tiles[1] * tiles[2] * tiles[3], side * side, sizeof(Staged)},
           ConvolveTiles{c, Indexer(tiles), Indexer(c.patches.placements()), Indexer(c.patches.taps())});
  }

  void operator()(const Item& item) const {
    const auto [filter_tile, phase_x, phase_y, patch_tile] = tiles.element(item.group());
    const Phase phase{phase_x, phase_y};
    const int column = item.id() % side;
    const int row = item.id() / side;
    Staged& staged = *item.local<Staged>();
    Coordinates at[patches_per_column];
#pragma unroll
    for (int p = 0; p < patches_per_column; ++p) at[p] = places.element(patch_tile * tile_patches + p * side + column);

    float sums[filters_per_row][patches_per_column] = {};
    for (int64_t first_tap = 0; first_tap < c.patches.size(); first_tap += side) {
      const Coordinates tap = taps.element(first_tap + row);
      Run<patches_per_column> samples{};
      Run<filters_per_row> weights{};
#pragma unroll
      for (int p = 0; p < patches_per_column; ++p)
        if (c.has_tap(tap, phase) && at[p].i3 < c.patches.images) samples[p] = c.patches.read(c.image, at[p], tap);
#pragma unroll
      for (int f = 0; f < filters_per_row; ++f)
        weights[f] = c.weight(tap, phase, filter_tile * tile_filters + column * filters_per_row + f);
      item.barrier();
      staged.samples[row][column] = samples;
      staged.weights[row][column] = weights;
      item.barrier();
#pragma unroll
      for (int k = 0; k < side; ++k) {
        samples = staged.samples[k][column];
        weights = staged.weights[k][row];
#pragma unroll
        for (int f = 0; f < filters_per_row; ++f)
#pragma unroll
          for (int p = 0; p < patches_per_column; ++p) sums[f][p] += weights[f] * samples[p];
      }
    }

#pragma unroll
    for (int p = 0; p < patches_per_column; ++p) {
      std::byte* result = c.result(at[p], phase);
      if (!result) continue;
#pragma unroll
      for (int f = 0; f < filters_per_row; ++f)
        if (const int64_t filter = filter_tile * tile_filters + row * filters_per_row + f; filter < c.filter_count)
          store_float(result + filter * c.output.channel, c.output.type, sums[f][p]);
    }
  }
};

}  // namespace

void convolve_in_floats(Plan& plan, const Convolution& c) {
  if (c.filter_count <= ConvolveTiles<1>::tile_filters)
    ConvolveTiles<1>::add_to(plan, c);
  else
    ConvolveTiles<4>::add_to(plan, c);
}

}  // namespace sickle
