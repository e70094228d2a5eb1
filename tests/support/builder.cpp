#include "support/builder.hpp"

#include <algorithm>

namespace sickle::test {
namespace {

Fill default_fill(ggml_type type) {
  const bool is_integer = type >= GGML_TYPE_I8 && type <= GGML_TYPE_I64;
  return is_integer ? constant(0) : uniform();
}

void fill_from_stock(ggml_tensor* tensor, double limit, Random& random) {
  constexpr int64_t spare_blocks = 255;
  static std::map<std::pair<ggml_type, double>, std::vector<char>> stocks;
  std::vector<char>& stock = stocks[{tensor->type, limit}];
  const size_t block_bytes = ggml_type_size(tensor->type);
  if (stock.size() < ggml_nbytes(tensor) + spare_blocks * block_bytes) {
    Random same(1);  // so that a longer stock starts as the shorter one did
    const int64_t count = ggml_nelements(tensor) + spare_blocks * ggml_blck_size(tensor->type);
    stock = encode(tensor->type, count, uniform(-limit, limit)({count}, same));
  }
  ggml_backend_tensor_set(tensor, &stock[random.between(0, spare_blocks) * block_bytes], 0, ggml_nbytes(tensor));
}

}  // namespace

Builder::Builder(uint64_t seed)
    : random(seed), context_(new_context(2 * GGML_DEFAULT_GRAPH_SIZE)), graph_(ggml_new_graph(*this)) {}

ggml_tensor* Builder::tensor(ggml_type type, const Shape& shape, Fill fill) {
  ggml_tensor* leaf = ggml_new_tensor(*this, type, GGML_MAX_DIMS, shape.data());
  if (fill) fills_[leaf] = std::move(fill);
  return leaf;
}

ggml_tensor* Builder::stock_tensor(ggml_type type, const Shape& shape, double limit) {
  ggml_tensor* leaf = tensor(type, shape);
  stock_limits_[leaf] = limit;
  return leaf;
}

ggml_tensor* Builder::strided(ggml_type type, const Shape& shape, Fill fill) {
  const Shape gaps{random.between(1, 4), random.between(0, 2), random.between(0, 1), 0};
  ggml_tensor* whole =
      tensor(type, {shape[0] + gaps[0] * ggml_blck_size(type), shape[1] + gaps[1], shape[2] + gaps[2], shape[3]},
             std::move(fill));
  size_t offset = 0;
  for (int d = 0; d < GGML_MAX_DIMS; ++d) offset += random.between(0, gaps[d]) * whole->nb[d];
  return ggml_view_4d(*this, whole, shape[0], shape[1], shape[2], shape[3], whole->nb[1], whole->nb[2], whole->nb[3],
                      offset);
}

ggml_tensor* Builder::permuted(ggml_type type, const Shape& shape, std::array<int, 4> order, Fill fill) {
  const Shape stored{shape[order[0]], shape[order[1]], shape[order[2]], shape[order[3]]};
  return ggml_permute(*this, tensor(type, stored, std::move(fill)), order[0], order[1], order[2], order[3]);
}

ggml_tensor* Builder::any_layout(ggml_type type, const Shape& shape, Fill fill, bool dense_rows) {
  if (random.chance(1. / 3)) return tensor(type, shape, std::move(fill));
  if (random.chance()) return strided(type, shape, std::move(fill));
  std::array order{0, 1, 2, 3};
  std::shuffle(order.begin() + (dense_rows || ggml_is_quantized(type) ? 1 : 0), order.end(), random);
  return permuted(type, shape, order, std::move(fill));
}

ggml_tensor* Builder::compute(ggml_tensor* tensor) {
  ggml_build_forward_expand(graph_, tensor);
  return tensor;
}

ggml_tensor* Builder::output(ggml_tensor* tensor) {
  ggml_set_output(tensor);
  if (tensor->view_src) ggml_set_output(tensor->view_src);
  if (!std::ranges::contains(outputs_, tensor)) outputs_.push_back(tensor);
  return compute(tensor);
}

std::vector<ggml_tensor*> Builder::tensors() const {
  std::vector<ggml_tensor*> all;
  for (auto* tensor = ggml_get_first_tensor(*this); tensor; tensor = ggml_get_next_tensor(*this, tensor))
    all.push_back(tensor);
  return all;
}

void Builder::fill_leaves(uint64_t seed) const {
  Random seeds(seed);
  for (ggml_tensor* tensor : tensors()) {
    if (!is_leaf(tensor)) continue;
    Random contents(seeds());
    if (!tensor->data) continue;  // an input that the graph does not use
    if (stock_limits_.contains(tensor)) {
      fill_from_stock(tensor, stock_limits_.at(tensor), contents);
      continue;
    }
    const auto fill = fills_.find(tensor);
    set_values(tensor, (fill == fills_.end() ? default_fill(tensor->type) : fill->second)(shape_of(tensor), contents));
  }
}

}  // namespace sickle::test
