// Sums along rows and over whole tensors.
#include "kernels/sum.hpp"

#include "kernels/ops.hpp"
#include "kernels/packed_view.hpp"

namespace sickle {
namespace {

template <int n>
SICKLE_INLINE float sum_of(const Run<n>& run) {
  float total = run[0];
#pragma unroll
  for (int j = 1; j < n; ++j) total += run[j];
  return total;
}

// The sum of a row's first `count` values.
template <int n>
SICKLE_INLINE float sum_of(RunLength<n>, const Team& team, const FloatRow& row, int64_t count) {
  return team.sum(count / n, [&](int64_t i) { return sum_of(row.read<n>(i * n)); });
}

// SUM_ROWS and MEAN.
bool plan_sum_rows(Plan& plan, const Node& node) {
  const Tensor& input = node.input(0);
  if (!are_float(input, node.output)) return false;
  const FloatView to(node.output);
  const int64_t width = input.shape[0];
  const float divisor = node.op == Op::mean ? static_cast<float>(width) : 1;
  const auto launch_on = [&, rows = Indexer(input.shape)](auto n, auto from) {
    for_each_row(plan, name_of(node.op), input.rows(), width / n, [=](const Team& team, int64_t row) {
      const Coordinates at = rows.row(row);
      const float sum = sum_of(n, team, from.from(at), width);
      if (team.leads()) to.from(at).write<1>(0, {sum / divisor});
    });
  };
  with_views(input.shape, launch_on, &input);
  return true;
}

bool plan_total(Plan& plan, const Node& node) {
  Tensor input = node.input(0);
  if (!are_float(input, node.output)) return false;
  if (input.is_dense()) input = reshaped(input, {input.elements(), 1, 1, 1});
  const auto finish = [output = node.output](float sum) { store_float(output.data, output.type, sum); };
  if (input.rows() == 1 && PackedView::suits(&input, input.shape)) {
    const auto* runs = reinterpret_cast<const Run<long_run>*>(input.data);
    sum_terms(
        plan, "sum", input.elements() / long_run, [runs](int64_t i) { return sum_of(load<Run<long_run>>(runs + i)); },
        finish);
  } else {
    const auto value = [input, indexer = Indexer(input.shape)](int64_t i) {
      return load_float(address(input, indexer.element(i)), input.type);
    };
    sum_terms(plan, "sum", input.elements(), value, finish);
  }
  return true;
}

bool plan_count_equal(Plan& plan, const Node& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  if (a.type != Type::i32 || b.type != Type::i32 || node.output.type != Type::i64) return false;
  sum_terms(
      plan, "count_equal", a.elements(),
      [a, b, indexer = Indexer(a.shape)](int64_t i) {
        const Coordinates at = indexer.element(i);
        return load<int32_t>(address(a, at)) == load<int32_t>(address(b, at)) ? 1 : 0;
      },
      [to = node.output.data](int64_t count) { store(to, count); });
  return true;
}

// Where rows are too few to fill the device they are cut into pieces, and a first launch sums each piece.
bool plan_cumsum(Plan& plan, const Node& node) {
  constexpr int64_t min_piece = 8192;
  const Tensor& output = node.output;
  if (!are_float(node.input(0), output)) return false;
  const int64_t width = output.shape[0];
  const int64_t piece = round_up(ceil_div(width, ceil_div(4 * plan.caps().compute_units, output.rows())), min_piece);
  const int64_t pieces = ceil_div(width, piece);
  const int64_t count = pieces * output.rows();
  const Indexer indexer({pieces, output.shape[1], output.shape[2], output.shape[3]});
  float* totals = pieces > 1 ? plan.scratch<float>(count) : nullptr;
  const auto launch_on = [&]<int n>(RunLength<n> run_length, auto from, auto to) {
    if (pieces > 1) {
      for_each_row(plan, "cumsum_pieces", count, piece / n, [=](const Team& team, int64_t index) {
        Coordinates at = indexer.element(index);
        at.i0 *= piece;
        const float sum = sum_of(run_length, team, from.from(at), std::min(piece, width - at.i0));
        if (team.leads()) totals[index] = sum;
      });
    }
    for_each_row(plan, "cumsum", count, std::min(piece, width) / n, [=](const Team& team, int64_t index) {
      Coordinates at = indexer.element(index);
      float carried =
          pieces == 1 ? 0 : team.sum(at.i0, [&](int64_t earlier) { return totals[index - at.i0 + earlier]; });
      at.i0 *= piece;
      const FloatRow values = from.from(at);
      const FloatRow sums = to.from(at);
      const int64_t length = std::min(piece, width - at.i0);
      const auto read = [&](int64_t i) { return i < length ? values.read<n>(i) : Run<n>{}; };
      Run<n> next = read(team.rank() * n);
      for (int64_t start = 0; start < length; start += team.size() * n) {
        const int64_t i = start + team.rank() * n;
        Run<n> run = next;
        next = read(i + team.size() * n);
#pragma unroll
        for (int j = 1; j < n; ++j) run[j] += run[j - 1];
        const Team::Scan scan = team.scan(run[n - 1]);
        if (i < length) sums.write(i, zip<n>([&](float own) { return carried + (scan.before_own + own); }, run));
        carried += scan.total;
      }
    });
  };
  with_views(output.shape, launch_on, &node.input(0), &output);
  return true;
}

// Sums the copies that REPEAT would make: a work-item for each sum, or a team where the sums are few and long.
bool plan_repeat_back(Plan& plan, const Node& node) {
  const Tensor& input = node.input(0);
  const Tensor& output = node.output;
  if (!are_float(input, output)) return false;
  Tensor copies = input;  // a value for each copy, to be moved to the place in question
  for (size_t d = 0; d < copies.shape.size(); ++d) {
    copies.shape[d] /= output.shape[d];
    copies.strides[d] *= output.shape[d];
  }
  const int64_t count = copies.elements();
  const auto term = [input, copies, indexer = Indexer(copies.shape)](const Coordinates& at, int64_t copy) {
    return load_float(address(copies, indexer.element(copy)) + (address(input, at) - input.data), input.type);
  };
  if (count > plan.caps().sub_group_size && output.elements() < int64_t{plan.caps().compute_units} * Team::max_size) {
    for_each_row(plan, "repeat_back", output.elements(), count,
                 [=, indexer = Indexer(output.shape)](const Team& team, int64_t index) {
                   const Coordinates at = indexer.element(index);
                   const float sum = team.sum(count, [&](int64_t copy) { return term(at, copy); });
                   if (team.leads()) store_float(address(output, at), output.type, sum);
                 });
    return true;
  }
  generate(plan, "repeat_back", output, [=](const Coordinates& at) {
    float sum = 0;
    for (int64_t copy = 0; copy < count; ++copy) sum += term(at, copy);
    return sum;
  });
  return true;
}

constexpr OpRow rows[] = {
    {Op::sum_rows, 1, 0, plan_sum_rows}, {Op::mean, 1, 0, plan_sum_rows},
    {Op::sum, 1, 0, plan_total},         {Op::count_equal, 2, 0, plan_count_equal},
    {Op::cumsum, 1, 0, plan_cumsum},     {Op::repeat_back, 1, 0, plan_repeat_back},
};

}  // namespace

OpRows sum_ops() { return rows; }

}  // namespace sickle
