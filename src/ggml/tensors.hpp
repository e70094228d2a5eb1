// Questions about ggml's tensors.
#pragma once

#include <cstddef>
#include <span>

#include "ggml/release.hpp"

namespace sickle::plugin {

inline std::span<ggml_tensor*> nodes_of(ggml_cgraph& graph) {
  return {ggml_graph_nodes(&graph), static_cast<size_t>(ggml_graph_n_nodes(&graph))};
}

// Such a node computes nothing: it shows the memory of its first source.
inline bool is_view(const ggml_tensor& node) {
  return node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE || node.op == GGML_OP_PERMUTE ||
         node.op == GGML_OP_TRANSPOSE;
}

inline bool computes(const ggml_tensor& node) { return node.op != GGML_OP_NONE && !is_view(node); }

// The tensor for which the memory was allocated.
inline const ggml_tensor* owner_of(const ggml_tensor& tensor) { return tensor.view_src ? tensor.view_src : &tensor; }

inline std::byte* bytes_of(const ggml_tensor* tensor, size_t offset = 0) {
  return static_cast<std::byte*>(tensor->data) + offset;
}

}  // namespace sickle::plugin
