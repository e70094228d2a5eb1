#include "ggml/accepted_nodes.hpp"

#include <algorithm>
#include <array>

#include "device/device.hpp"

namespace sickle::plugin {
namespace {

constexpr size_t max_signatures = 1024;

void append_layout(std::string& signature, const ggml_tensor& tensor, int slot) {
  const size_t address = tensor.data ? reinterpret_cast<uintptr_t>(tensor.data) : tensor.view_offs;
  std::array<uint64_t, 1 + 2 * GGML_MAX_DIMS> words{(address % Device::alignment << 8 | slot) << 32 | tensor.type};
  std::ranges::copy(tensor.nb, std::ranges::copy(tensor.ne, &words[1]).out);
  signature.append(reinterpret_cast<const char*>(words.data()), sizeof words);
}

}  // namespace

bool AcceptedNodes::check(const ggml_tensor& node, const std::function<bool()>& accepts) {
  const std::scoped_lock lock(mutex_);
  signature_.assign(reinterpret_cast<const char*>(node.op_params), sizeof node.op_params);
  append_layout(signature_, node, node.op);
  for (int slot = 0; slot < GGML_MAX_SRC; ++slot)
    if (node.src[slot]) append_layout(signature_, *node.src[slot], slot);
  if (signatures_.contains(signature_)) return true;
  if (!accepts()) return false;
  if (signatures_.size() == max_signatures) signatures_.clear();
  signatures_.insert(signature_);
  return true;
}

}  // namespace sickle::plugin
