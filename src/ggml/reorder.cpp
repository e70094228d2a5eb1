#include "ggml/reorder.hpp"

#include <algorithm>

#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

// A product that moves up holds its memory for longer, so it may not move far.
constexpr size_t max_distance = 48;
// More than a layer's own, as in Whisper's cross-attention, would be torn from the ops that they can absorb.
constexpr int max_siblings = 3;

bool is_weight_product(const ggml_tensor& node) {
  return (node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID) && node.src[0]->op == GGML_OP_NONE;
}

bool are_siblings(const ggml_tensor& first, const ggml_tensor& other) {
  return is_weight_product(other) && other.op == first.op && other.src[1] == first.src[1] &&
         other.src[2] == first.src[2];
}

bool can_pass(const ggml_tensor& product, std::span<ggml_tensor* const> others) {
  if (product.data || product.view_src) return false;  // its memory may still be in use further up
  return std::ranges::none_of(others, [&](const ggml_tensor* other) {
    return computes(*other) && std::ranges::any_of(product.src, [&](const ggml_tensor* input) {
             return input && owner_of(*input) == owner_of(*other);
           });
  });
}

}  // namespace

void gather_products(std::span<ggml_tensor*> nodes) {
  for (size_t next = 0; next < nodes.size();) {
    const ggml_tensor& first = *nodes[next++];
    if (!is_weight_product(first)) continue;
    const size_t end = std::min(nodes.size(), next + max_distance);
    const auto is_sibling = [&](const ggml_tensor* other) { return are_siblings(first, *other); };
    if (std::ranges::count_if(nodes.subspan(next, end - next), is_sibling) > max_siblings) continue;
    for (size_t i = next; i < end; ++i) {
      if (!is_sibling(nodes[i]) || !can_pass(*nodes[i], nodes.subspan(next, i - next))) continue;
      std::ranges::rotate(nodes.subspan(next, i + 1 - next), nodes.begin() + i);
      ++next;
    }
  }
}

}  // namespace sickle::plugin
