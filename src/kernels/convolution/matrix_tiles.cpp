// Convolution on the matrix units. Patches are the A operand, and go straight from the image into registers. The
// filters are the B operand, which an earlier launch lays out in panels. A patch is cut into slices of 16 channels at
// one tap, so that a slice needs one test against the padding. A step has a slice for each lane of a quad.
#include "device/matrix_tile.hpp"
#include "device/shared_stream.hpp"
#include "kernels/convolution/convolution.hpp"
#include "kernels/teams.hpp"

namespace sickle {
namespace {

constexpr int slice_channels = Panel::width / quad;
constexpr Bounds bounds{.max_group_size = 256, .resident_groups = 2};  // one gathers while the other multiplies
constexpr int group_quads = bounds.max_group_size / quad, tile_patches = 2 * group_quads;

// The largest finite magnitude in each piece of the image. The largest of all decides its scale in F16.
struct Magnitudes {
  float* largest;
  int64_t pieces;

  static Magnitudes of(Plan& plan, const Tensor& samples) {
    constexpr int64_t least_piece = 4096;
    const int64_t count = samples.elements();
    const int64_t piece = round_up(std::max(least_piece, ceil_div(count, 4 * plan.caps().compute_units)), long_run);
    const Magnitudes result{plan.scratch<float>(ceil_div(count, piece)), ceil_div(count, piece)};
    const FloatView from(samples);
    for_each_row(plan, "image range", result.pieces, piece / long_run, [=](const Team& team, int64_t index) {
      float own = 0;
      with_run_length(from.has_long_runs(), [&](auto n) SICKLE_INLINE_LAMBDA {
        const int64_t end = std::min(count, (index + 1) * piece);
#pragma unroll 4
        for (int64_t i = index * piece + team.rank() * n; i < end; i += team.size() * n)
          for (const float value : load<Run<n>>(samples.data + i * sizeof(float)).at)
            own = sycl::isfinite(value) ? sycl::fmax(own, sycl::fabs(value)) : own;
      });
      own = team.reduce(own, Max{});
      if (team.leads()) result.largest[index] = own;
    });
    return result;
  }

  [[nodiscard]] SICKLE_INLINE HalfScale scale(const Item& item) const {
    float own = 0;
    for (int64_t i = item.id(); i < pieces; i += item.group_size()) own = sycl::fmax(own, largest[i]);
    return HalfScale(item.reduce_group(own, Max{}, item.local<float>()));
  }
};

// Some tiles of `width` filters, each in one phase.
template <int width>
struct FilterTiles {
  static constexpr int panel_bytes = width * Panel::line_bytes;

  Convolution c;
  Indexer slices;  // by tap, and then by channels
  Indexer tiles;   // by filters, and then by phase
  int steps;
  std::byte* panels;  // for each tile, one for each step
  int64_t first_tile;

  struct Tile {
    int64_t first_filter;
    Phase phase;
  };

  [[nodiscard]] SICKLE_INLINE Tile tile(int64_t index) const {
    const Coordinates at = tiles.element(first_tile + index);
    return {at.i0 * width, {at.i1, at.i2}};
  }

  [[nodiscard]] SICKLE_INLINE Coordinates first_tap(int step, int lane) const {
    Coordinates tap = slices.element(step * quad + lane);
    tap.i3 *= slice_channels;
    return tap;
  }

  // Unit u of a line has pair u of each lane's slice.
  void fill(Plan& plan, int64_t count) const {
    constexpr int units = Panel::line_bytes / copy_unit;
    for_each(plan, "stage filters", count * steps * width * units,
             [*this, places = Indexer({units, steps, width, count})](int64_t index) {
               const auto [unit, step, line, number] = places.element(index);
               const auto [first_filter, phase] = tile(number);
               Words<quad> pairs;
#pragma unroll
               for (int lane = 0; lane < quad; ++lane) {
                 const Coordinates tap = first_tap(static_cast<int>(step), lane);
                 const auto weight = [&](int64_t channel) SICKLE_INLINE_LAMBDA {
                   return c.weight({tap.i0, tap.i1, tap.i2, tap.i3 + channel}, phase, first_filter + line);
                 };
                 pairs[lane] = make_pair<Operand::f16>(weight(2 * unit), weight(2 * unit + 1));
               }
               std::byte* panel = panels + (number * steps + step) * panel_bytes;
               store(panel + Panel::offset(static_cast<int>(line), static_cast<int>(unit)), pairs);
             });
  }
};

template <int width>
struct MatrixConvolution : FilterTiles<width> {
  using Filters = FilterTiles<width>;
  using Filters::c;
  using Stream = SharedStream<Filters::panel_bytes>;

  Magnitudes magnitudes;
  Divisor filter_tiles;
  Indexer places;
  int slots;

  [[nodiscard]] size_t local_bytes() const {
    return Stream::state_bytes + Panel::alignment + slots * Filters::panel_bytes;
  }

  SICKLE_INLINE void operator()(const Item& item, int64_t group) const {
    const auto [patch_tile, number] = filter_tiles.divide(group);
    const auto [first_filter, phase] = this->tile(number);
    const HalfScale scale = magnitudes.scale(item);
    Stream stream(item, Panel::align(item.local(Stream::state_bytes)), item.local(), slots);
    stream.start(this->panels + number * this->steps * Filters::panel_bytes, this->steps);

    const int64_t first_patch = patch_tile * tile_patches + item.id() / quad;
    const Coordinates at[2] = {places.element(first_patch), places.element(first_patch + group_quads)};
    TileSums<width> sums{};
#pragma nounroll
    for (int step = 0; step < this->steps; ++step) {
      const Coordinates tap = this->first_tap(step, item.id() % quad);
      const int channels = c.has_tap(tap, phase) ? static_cast<int>(c.patches.channels - tap.i3) : 0;
      const Run<slice_channels> rows[2] = {gather(at[0], tap, channels), gather(at[1], tap, channels)};
      Pack<TileRows, 4> parts;
#pragma unroll
      for (int i = 0; i < slice_channels; i += 2)
#pragma unroll
        for (int side = 0; side < 2; ++side)
          parts[i / 4][i % 4 + side] =
              make_pair<Operand::f16>(rows[side][i] * scale.factor, rows[side][i + 1] * scale.factor);
      start_tile_product<Operand::f16>(item, sums, parts, stream.next());
      finish_tile_products<0>(sums);
      stream.release();
    }

    const auto filters = static_cast<int>(std::min<int64_t>(c.filter_count - first_filter, width));
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      std::byte* result = c.result(at[side], phase);
      if (!result) continue;
      result += first_filter * c.output.channel;
#pragma unroll
      for (int i = 0; i < sums.per_row; ++i)
        if (const int filter = sums.column(item, i); filter < filters)
          store(result + filter * c.output.channel, sums.at(side, i) * scale.inverse);
    }
  }

  // Zeros in the padding, and past the first `channels`.
  [[nodiscard]] SICKLE_INLINE Run<slice_channels> gather(const Coordinates& place, const Coordinates& tap,
                                                         int channels) const {
    const Patches::Sample sample = c.patches.sample(c.image, place, tap);
    if (!sample.exists || place.i3 >= c.patches.images) channels = 0;
    const std::byte* from = c.image.data + sample.offset;
    Run<slice_channels> values;
#pragma unroll
    for (int i = 0; i < slice_channels; ++i, from += c.image.channel) values[i] = i < channels ? load<float>(from) : 0;
    return values;
  }
};

template <int width>
bool plan_tiles(Plan& plan, const Convolution& c, const Tensor& samples) {
  Extents slices = c.patches.taps();
  slices[3] = ceil_div(slices[3], slice_channels);
  const Extents tiles{ceil_div(c.filter_count, width), c.x_phases.count, c.y_phases.count, 1};
  const int64_t steps = ceil_div(slices[0] * slices[1] * slices[2] * slices[3], quad);
  const int64_t tile_bytes = steps * FilterTiles<width>::panel_bytes, all_tiles = tiles[0] * tiles[1] * tiles[2];
  const int64_t at_once = std::min(all_tiles, Plan::scratch_budget / tile_bytes);
  if (at_once == 0) return false;

  FilterTiles<width> filters{c, Indexer(slices), Indexer(tiles), static_cast<int>(steps),
                             plan.scratch<std::byte>(at_once * tile_bytes)};
  const Magnitudes magnitudes = Magnitudes::of(plan, samples);
  const int slots = plan.caps().matrix_units == MatrixUnits::warp_group ? 4 : 1;
  for (; filters.first_tile < all_tiles; filters.first_tile += at_once) {
    const int64_t count = std::min(at_once, all_tiles - filters.first_tile);
    filters.fill(plan, count);
    const MatrixConvolution<width> kernel{filters, magnitudes, Divisor(count), Indexer(c.patches.placements()), slots};
    const Grid grid{count * ceil_div(c.patches.count(), tile_patches), bounds.max_group_size, kernel.local_bytes()};
    for_each_group<bounds>(plan, "matrix convolution", grid, kernel);
  }
  return true;
}

}  // namespace

bool convolve_on_matrix_units(Plan& plan, const Convolution& c, const Tensor& image) {
  constexpr int narrow = 64, wide = 128;
  const DeviceCaps& caps = plan.caps();
  if (caps.is_cpu || !caps.has_tiles) return false;
  if (c.filters.type != Type::f16 || !are_f32(image, c.output) || !in_memory_order(image).is_dense()) return false;
  if (2 * c.patches.channels < slice_channels || c.patches.size() < Panel::width) return false;  // mostly zeros
  const int64_t wide_groups = ceil_div(c.filter_count, wide) * ceil_div(c.patches.count(), tile_patches);
  const bool is_wide =
      widest_tile(caps.matrix_units) >= wide && c.filter_count > narrow && 2 * wide_groups > caps.compute_units;
  const Tensor samples = reshaped(image, {image.elements(), 1, 1, 1});
  return is_wide ? plan_tiles<wide>(plan, c, samples) : plan_tiles<narrow>(plan, c, samples);
}

}  // namespace sickle
