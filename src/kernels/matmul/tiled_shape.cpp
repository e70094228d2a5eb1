#include "kernels/matmul/tiled_shape.hpp"

#include "device/shared_stream.hpp"
#include "kernels/matmul/tiled_output.hpp"

namespace sickle {
namespace {

constexpr int team_size = 128;  // four NVIDIA sub-groups, which wgmma needs together
constexpr int max_splits = 16, max_input_slots = SharedStream<0>::max_slots;

int tiles_of(const TiledProblem& problem, int width) {
  if (!problem.routed) return problem.matrices * ceil_div(problem.columns / problem.matrices, width);
  // Experts are used unevenly, and each that is used at all ends in a partial tile.
  const double mean = static_cast<double>(problem.columns) / problem.matrices;
  return static_cast<int>(
      sycl::ceil(problem.matrices * std::max(1 - sycl::exp(-mean), mean / width + (mean > 8 ? .6 : 0))));
}

int groups_of(const TiledProblem& problem, const TiledShape& shape) {
  int groups = 0;
  for (const int pairs : problem.pairs) groups += ceil_div(pairs, shape.group_size / quad);
  return groups * tiles_of(problem, shape.width) * shape.splits;
}

// Deepens the two rings as far as `budget` allows. False if not even the shallowest fit.
bool fit_rings(TiledShape& shape, const TiledProblem& problem, const DeviceCaps& caps, int budget) {
  const bool streams = caps.matrix_units == MatrixUnits::warp_group;
  const int stages = ceil_div(problem.stages, shape.splits), rows = shape.group_size / 2;
  const int steps = stages * problem.steps_per_stage;
  const auto fits = [&](int depth, int slots) {
    const int rings = depth * rows * problem.row_pitch + slots * shape.width * Panel::line_bytes;
    const int bytes = TiledShape::header_bytes + shape.width * static_cast<int>(sizeof(TileColumn)) + Panel::alignment +
                      std::max(rings, TileOutput::local_bytes(rows, shape.width));
    if (bytes > budget) return false;
    shape.weight_depth = depth, shape.input_slots = slots, shape.local_bytes = bytes;
    return true;
  };
  if (!streams) return fits(1, 1);

  const int deepest = std::min(stages, max_copy_depth);
  bool any = false;
  for (const auto& [depth, slots] : {std::pair{2, 3}, {2, 4}, {3, 4}, {3, 5}, {4, 5}, {4, 6}})
    any |= fits(std::min(depth, deepest), std::min({slots * std::max(128 / shape.width, 1), steps, max_input_slots}));
  return any;
}

// In clock cycles of an H100's multiprocessor.
double estimate(const TiledProblem& problem, const TiledShape& shape, const DeviceCaps& caps) {
  const double teams = static_cast<double>(shape.group_size) / team_size;
  const int groups = groups_of(problem, shape), waves = ceil_div(groups, caps.compute_units);
  const int steps = ceil_div(problem.stages, shape.splits) * problem.steps_per_stage;
  const double multiply = 2.1 * shape.width,
               decode = 160 + shape.width + 2. * problem.row_pitch / problem.steps_per_stage;
  const double step = std::max(teams * std::max(multiply, decode), std::max(multiply, 300.) + 220);
  const double ends = 2000 + 8 * shape.width * teams;
  const double gather = shape.splits > 1 ? 2500 + 6. * shape.width * teams * (shape.splits + 1) : 0;
  return waves * (steps * step + ends) + gather;
}

}  // namespace

std::optional<TiledShape> choose_tiled_shape(const TiledProblem& problem, const DeviceCaps& caps,
                                             std::optional<int> width) {
  const int whole = static_cast<int>(caps.local_memory) - 2 * copy_unit, half = whole / 2 - 1024;
  const int widest = widest_tile(caps.matrix_units);
  const int smallest_group = caps.matrix_units == MatrixUnits::none ? team_size / 2 : team_size;
  std::optional<TiledShape> best;
  double best_time = std::numeric_limits<double>::max();
  for (const int candidate : tile_widths) {
    if (candidate > widest || candidate != width.value_or(candidate)) continue;
    if (problem.basic_widths_only && !is_basic_width(candidate)) continue;
    const int largest_group = std::min(max_tiled_group_size(candidate), caps.max_group_size);
    for (int group_size = smallest_group; group_size <= largest_group; group_size += smallest_group) {
      for (int splits = 1; splits <= std::min(problem.routed ? 1 : max_splits, problem.stages); ++splits) {
        TiledShape shape{candidate, group_size, splits};

        if (splits > 1 && groups_of(problem, shape) > 2 * caps.compute_units) break;
        const double time = estimate(problem, shape, caps);
        if (time >= best_time) continue;
        // An expert's tile is short. Two work-groups on a multiprocessor cover each other's beginnings and ends.
        const bool two_fit = problem.routed && 2 * group_size <= max_tiled_group_size(candidate);
        if ((two_fit && fit_rings(shape, problem, caps, half)) || fit_rings(shape, problem, caps, whole))
          best = shape, best_time = time;
      }
    }
  }
  return best;
}

}  // namespace sickle
