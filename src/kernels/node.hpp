#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "formats/tensor.hpp"

namespace sickle {

// ggml's names in lower case, with each kind of UNARY and GLU an op of its own. The numbers are ours:
// ggml's move between releases, so the plugin matches by name.
// clang-format off
#define SICKLE_OPS(X) \
  X(dup) X(add) X(add_id) X(add1) X(acc) X(sub) X(mul) X(div) X(sqr) X(sqrt) X(log) X(sin) X(cos) X(sum) X(sum_rows) \
  X(cumsum) X(mean) X(argmax) X(count_equal) X(repeat) X(repeat_back) X(concat) X(silu_back) X(norm) X(rms_norm) \
  X(rms_norm_back) X(group_norm) X(l2_norm) X(mul_mat) X(mul_mat_id) X(out_prod) X(scale) X(set) X(cpy) X(cont) \
  X(get_rows) X(get_rows_back) X(set_rows) X(diag) X(diag_mask_inf) X(diag_mask_zero) X(soft_max) X(soft_max_back) \
  X(rope) X(rope_back) X(clamp) X(conv_transpose_1d) X(im2col) X(im2col_back) X(im2col_3d) X(col2im_1d) X(conv_2d) \
  X(conv_3d) X(conv_2d_dw) X(conv_transpose_2d) X(pool_1d) X(pool_2d) X(pool_2d_back) X(upscale) X(pad) \
  X(pad_reflect_1d) X(roll) X(arange) X(timestep_embedding) X(argsort) X(top_k) X(leaky_relu) X(tri) X(fill) \
  X(flash_attn_ext) X(ssm_conv) X(ssm_scan) X(win_part) X(win_unpart) X(get_rel_pos) X(add_rel_pos) X(rwkv_wkv6) \
  X(gated_linear_attn) X(rwkv_wkv7) X(solve_tri) X(gated_delta_net) X(lightning_indexer) X(dsv4_hc_comb) \
  X(dsv4_hc_pre) X(dsv4_hc_post) X(cross_entropy_loss) X(cross_entropy_loss_back) X(opt_step_adamw) X(opt_step_sgd) \
  X(abs) X(sgn) X(neg) X(step) X(tanh) X(elu) X(relu) X(sigmoid) X(gelu) X(gelu_quick) X(silu) X(hardswish) \
  X(hardsigmoid) X(exp) X(expm1) X(softplus) X(gelu_erf) X(xielu) X(floor) X(ceil) X(round) X(trunc) X(reglu) \
  X(geglu) X(swiglu) X(swiglu_oai) X(geglu_erf) X(geglu_quick) X(swiglu_clamp) X(top_k_mask) X(sleep) X(sigmoid_back)

#define SICKLE_ENUMERATOR(name) name,
#define SICKLE_NAME(name) std::string_view(#name),
enum class Op : uint8_t { SICKLE_OPS(SICKLE_ENUMERATOR) };
inline constexpr std::array op_names{SICKLE_OPS(SICKLE_NAME)};
#undef SICKLE_NAME
#undef SICKLE_ENUMERATOR
#undef SICKLE_OPS
// clang-format on

constexpr std::string_view name_of(Op op) { return op_names[static_cast<size_t>(op)]; }

inline const float* floats_of(const std::optional<Tensor>& tensor) {
  return tensor ? reinterpret_cast<const float*>(tensor->data) : nullptr;
}

// One op on tensors, as a value. Inputs and parameters are laid out as in the newest ggml release, except that
// the first parameter of a unary or GLU op, its kind, is zero.
struct Node {
  static constexpr int max_inputs = 10;

  Op op{};
  Tensor output;
  std::array<std::optional<Tensor>, max_inputs> inputs;
  std::array<int32_t, 16> raw_parameters{};

  // For the inputs that the op always has.
  [[nodiscard]] const Tensor& input(int index) const {
    return inputs[index].value();  // NOLINT(bugprone-unchecked-optional-access): a missing one throws
  }

  template <class Parameters>
  [[nodiscard]] Parameters parameters() const {
    static_assert(sizeof(Parameters) <= sizeof(raw_parameters));
    Parameters parameters;
    std::memcpy(&parameters, raw_parameters.data(), sizeof parameters);
    return parameters;
  }
};

}  // namespace sickle
