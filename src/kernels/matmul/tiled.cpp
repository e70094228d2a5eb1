#include "formats/formats.hpp"
#include "kernels/matmul/tiled_kernel.hpp"

namespace sickle {
namespace {

using TiledFormats = QuantizedFormats::With<F32, F16, BF16, F8_E4M3>;

// Each width of each format costs seconds to compile, so only these have them all.
using CommonFormats = QuantizedCacheFormats::With<Q4_K, Q5_K, Q6_K, F16, BF16>;

template <size_t index = 0>
void launch_tiles(Plan& plan, Type type, const TiledArguments& arguments) {
  constexpr int width = tile_widths[index];
  const TiledShape& shape = arguments.shape;
  if (shape.width != width) {
    if constexpr (index + 1 < tile_widths.size()) launch_tiles<index + 1>(plan, type, arguments);
    return;
  }
  const Grid grid{int64_t{arguments.matrices.groups} * arguments.input.tiles * shape.splits, shape.group_size,
                  static_cast<size_t>(shape.local_bytes)};
  TiledFormats::visit(type, [&]<class F>(F) {
    if constexpr (CommonFormats::contains(F::type) || is_basic_width(width))
      launch<Bounds{max_tiled_group_size(width)}>(plan, "tiled product", grid, TiledKernel<F, width>{arguments});
  });
}

std::optional<TiledProblem> problem_of(const Columns& columns, std::span<const Projection> projections) {
  TiledProblem problem{
      .columns = columns.count(), .matrices = columns.matrices[0] * columns.matrices[1], .routed = columns.routed};
  for (size_t i = 0; i < projections.size(); ++i) problem.pairs[i] = RowPairs::of(projections[i]).count();
  const bool known = TiledFormats::visit(projections.front().weights.type, [&]<class F>(F) {
    problem.stages = ceil_div(columns.depth(), order_of<F>.depth());
    problem.steps_per_stage = order_of<F>.steps;
    problem.row_pitch = row_pitch<F>;
  });
  return known ? std::optional(problem) : std::nullopt;
}

// The launches for matrices whose types take the input in the same form.
bool plan_on_shared_input(Plan& plan, const Product& product, std::span<const Projection> projections) {
  const Columns columns = Columns::of(product);
  const Tensor& leader = projections.front().weights;
  std::vector<TiledArguments> launches;
  const bool basic_widths_only = std::ranges::any_of(
      projections, [](const Projection& one) { return !CommonFormats::contains(one.weights.type); });
  std::optional<int> width;
  int64_t partials = 0;
  const bool shaped = for_each_run(projections, std::equal_to{}, [&](std::span<const Projection> run) {
    std::optional<TiledProblem> problem = problem_of(columns, run);
    if (problem) problem->basic_widths_only = basic_widths_only;
    const std::optional<TiledShape> shape = problem ? choose_tiled_shape(*problem, plan.caps(), width) : std::nullopt;
    if (!shape) return false;
    width = shape->width;
    const Matrices matrices = Matrices::of(
        run, [&](const Projection& /*projection*/, int pairs) { return ceil_div(pairs, shape->group_size / quad); });
    launches.push_back({.matrices = matrices,
                        .tiling = Tiling::of(columns, shape->width),
                        .shape = *shape,
                        .gate = gate_of(product),
                        .codebooks = plan.codebooks(),
                        .counters = plan.counters(),
                        .row_bytes = static_cast<int>(run.front().weights.row_bytes()),
                        .matrices_in_plane = columns.matrices[0],
                        .weights_are_ready = !columns.routed && weights_are_constant(plan, run)});
    const int64_t tile_sums = int64_t{matrices.groups} * shape->group_size / 2 * shape->width;
    if (shape->splits > 1) partials = std::max(partials, tile_sums * launches.back().tiling.tiles * shape->splits);
    return true;
  });
  if (!shaped) return false;

  Tiling tiling = launches.front().tiling;
  if (columns.routed) tiling.sort_by_expert(plan, columns);
  const StageOrder order = StageOrder::of(leader.type);
  const int stages = ceil_div(columns.depth(), order.depth());
  const int64_t tile_bytes = int64_t{tiling.width} * stages * order.steps * Panel::line_bytes;
  const int rounds = ceil_div(tiling.tiles, std::max<int>(Plan::scratch_budget / tile_bytes, 1));
  const int tiles_at_once = ceil_div(tiling.tiles, rounds);
  TiledInput input{.panels = plan.scratch<std::byte>(tiles_at_once * tile_bytes),
                   .columns = plan.scratch<TileColumn>(int64_t{tiles_at_once} * tiling.width),
                   .stages = stages,
                   .order = order,
                   .operand = operand_for(leader.type)};
  auto* partial_sums = plan.scratch<float>(partials);
  for (input.first_tile = 0; input.first_tile < tiling.tiles; input.first_tile += tiles_at_once) {
    input.tiles = std::min(tiles_at_once, tiling.tiles - input.first_tile);
    plan_tiled_input(plan, columns, tiling, input);
    for (TiledArguments& arguments : launches) {
      arguments.tiling = tiling;
      arguments.input = input;
      arguments.partials = partial_sums;
      launch_tiles(plan, arguments.matrices.all[0].type, arguments);
    }
  }
  return true;
}

}  // namespace

bool plan_tiled_product(Plan& plan, const Product& product) {
  if (!plan.caps().has_tiles || product.ends_in_heads()) return false;
  const auto share_input = [](Type a, Type b) {
    return a == b || (QuantizedFormats::contains(a) && QuantizedFormats::contains(b));
  };
  return for_each_run(product.projections, share_input,
                      [&](std::span<const Projection> run) { return plan_on_shared_input(plan, product, run); });
}

}  // namespace sickle
