#pragma once

#include "kernels/runs.hpp"

namespace sickle {

// A FloatView of F32 rows that have long runs. With no branch on the type or the layout, a work-item's loads are in
// flight together, and a short kernel has far less code to fetch.
class PackedView {
 public:
  static bool suits(const Tensor* tensor, const Extents& shape) {
    if (!tensor) return true;
    for (size_t d = 1; d < shape.size(); ++d)
      if (tensor->shape[d] != 1 && tensor->shape[d] < shape[d]) return false;
    return are_f32(*tensor) && tensor->shape[0] >= shape[0] && FloatView(*tensor, shape).has_long_runs();
  }

  explicit PackedView(const Tensor* tensor) {
    if (!tensor) return;
    data_ = tensor->data;
    for (size_t d = 1; d < strides_.size(); ++d) strides_[d] = tensor->shape[d] == 1 ? 0 : tensor->strides[d];
  }

  [[nodiscard]] SICKLE_INLINE FloatRow from(const Coordinates& at) const {
    const int64_t offset = at.i0 * value_bytes + at.i1 * strides_[1] + at.i2 * strides_[2] + at.i3 * strides_[3];
    return {data_ ? data_ + offset : nullptr, value_bytes, Type::f32};
  }

 private:
  static constexpr int64_t value_bytes = sizeof(float);

  std::byte* data_ = nullptr;
  Extents strides_{};
};

// Calls use(RunLength, a view of each tensor), with packed views if all allow it. A tensor may be null.
template <class Use, class... Tensors>
void with_views(const Extents& shape, const Use& use, const Tensors*... tensors) {
  if ((PackedView::suits(tensors, shape) && ...))
    use(RunLength<long_run>{}, PackedView(tensors)...);
  else
    use(RunLength<1>{}, FloatView(tensors, shape)...);
}

}  // namespace sickle
