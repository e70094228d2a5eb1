// A small node of every op, on float32 rows that are long enough for any format.
#pragma once

#include <ggml.h>

#include <array>
#include <string>
#include <vector>

namespace sickle::test {

struct Sample {
  static constexpr int result = -1;

  ggml_tensor* node;
  std::vector<int> varied;  // the inputs that take each type in turn
  std::string role;
};

class Samples : public std::vector<Sample> {
 public:
  explicit Samples(ggml_context* context) : c_(context) {
    add_elementwise();
    add_rowwise();
    add_moves();
    add_products();
    add_images();
    add_recurrent();
    add_by_release();
  }

 private:
  static constexpr int n = 256;

  [[nodiscard]] ggml_tensor* floats(int64_t n0 = n, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) const {
    return ggml_new_tensor_4d(c_, GGML_TYPE_F32, n0, n1, n2, n3);
  }
  [[nodiscard]] ggml_tensor* halves(int64_t n0, int64_t n1 = 1) const {
    return ggml_new_tensor_2d(c_, GGML_TYPE_F16, n0, n1);
  }
  [[nodiscard]] ggml_tensor* index() const { return ggml_new_tensor_1d(c_, GGML_TYPE_I32, 1); }

  void add(std::initializer_list<ggml_tensor*> nodes, const std::vector<int>& varied, const char* role) {
    for (ggml_tensor* node : nodes) push_back({node, varied, role});
  }
  void add(std::initializer_list<ggml_tensor*> nodes) { add(nodes, {0, Sample::result}, "input and result"); }
  void add_for_input(std::initializer_list<ggml_tensor*> nodes) { add(nodes, {0}, "input"); }
  void add_for_both(std::initializer_list<ggml_tensor*> nodes) {
    add(nodes, {0, 1, Sample::result}, "inputs and result");
  }

  void add_elementwise() {
    ggml_tensor* x = floats();
    for (int kind = 0; kind < GGML_UNARY_OP_COUNT; ++kind) add({ggml_unary(c_, x, static_cast<ggml_unary_op>(kind))});
    for (int kind = 0; kind < GGML_GLU_OP_COUNT; ++kind)
      add_for_both({ggml_glu_split(c_, x, x, static_cast<ggml_glu_op>(kind))});
    for (const auto op : {ggml_sqr, ggml_sqrt, ggml_log, ggml_sin, ggml_cos}) add({op(c_, x)});
    for (const auto op : {ggml_add, ggml_sub, ggml_mul, ggml_div, ggml_silu_back}) add({op(c_, x, x)});
    add({ggml_add_id(c_, x, x, index()), ggml_scale(c_, x, 2), ggml_clamp(c_, x, 0, 1), ggml_fill(c_, x, 1),
         ggml_leaky_relu(c_, x, 1, false)});
    add({ggml_arange(c_, 0, n, 1)}, {Sample::result}, "result");
  }

  void add_rowwise() {
    ggml_tensor *x = floats(), *parameter = floats();
    ggml_set_param(parameter);
    add({ggml_norm(c_, x, 1), ggml_rms_norm(c_, x, 1), ggml_l2_norm(c_, x, 1), ggml_group_norm(c_, x, 1, 1),
         ggml_soft_max(c_, x), ggml_cumsum(c_, x), ggml_rope(c_, x, index(), n, 0),
         ggml_rope_ext_back(c_, x, index(), nullptr, n, 0, 0, 1e4, 1, 0, 1, 0, 0), ggml_rms_norm_back(c_, x, x, 1),
         ggml_soft_max_ext_back(c_, x, x, 1, 0), ggml_repeat_back(c_, floats(n, 2), x),
         ggml_opt_step_adamw(c_, parameter, x, x, x, floats(7)), ggml_opt_step_sgd(c_, parameter, x, floats(2))});
    add_for_input({ggml_sum(c_, x), ggml_sum_rows(c_, x), ggml_mean(c_, x), ggml_argmax(c_, x),
                   ggml_argsort(c_, x, GGML_SORT_ORDER_ASC), ggml_top_k(c_, x, 1), ggml_cross_entropy_loss(c_, x, x)});
    add({ggml_cross_entropy_loss_back(c_, floats(1), x, x)}, {1}, "input");
    add({ggml_count_equal(c_, x, x)}, {0, 1}, "inputs");
  }

  void add_moves() {
    ggml_tensor* x = floats();
    add({ggml_dup(c_, x), ggml_cont(c_, x), ggml_repeat(c_, x, floats(n, 2)), ggml_pad(c_, x, n, 0, 0, 0),
         ggml_pad_reflect_1d(c_, floats(2 * n), n, 0), ggml_roll(c_, x, 1, 0, 0, 0), ggml_diag(c_, x),
         ggml_tri(c_, floats(n, n), GGML_TRI_TYPE_LOWER), ggml_win_part(c_, x, 1), ggml_win_unpart(c_, x, 1, 1, 1),
         ggml_get_rel_pos(c_, halves(n), 1, 1)});
    add_for_both({ggml_concat(c_, x, x, 1), ggml_set(c_, x, x, x->nb[1], x->nb[2], x->nb[3], 0),
                  ggml_acc(c_, x, x, x->nb[1], x->nb[2], x->nb[3], 0)});
    add({ggml_cpy(c_, x, floats()), ggml_get_rows(c_, x, index())}, {0}, "source, to F32");
    add({ggml_cpy(c_, x, floats()), ggml_set_rows(c_, floats(), x, index())}, {Sample::result}, "target, from F32");
    add_for_input({ggml_get_rows_back(c_, x, index(), x)});
  }

  void add_products() {
    ggml_tensor* x = floats();
    add({ggml_mul_mat(c_, x, x), ggml_mul_mat_id(c_, x, x, index()), ggml_out_prod(c_, x, x)}, {0}, "weights");
    add({ggml_mul_mat(c_, x, x), ggml_mul_mat_id(c_, x, x, index()), ggml_out_prod(c_, x, x)}, {1}, "input");
    add({ggml_flash_attn_ext(c_, x, x, x, nullptr, 1, 0, 0)}, {1, 2}, "keys and values");
    add({ggml_solve_tri(c_, floats(n, n), floats(n, n), true, true, false)});
  }

  void add_images() {
    ggml_tensor *image = floats(n, 2), *filter = floats(n), *line = floats();
    std::array<int64_t, 4> shape{n, 2, 1, 1};
    ggml_tensor* columns = ggml_im2col(c_, filter, image, 1, 1, 0, 0, 1, 1, true, GGML_TYPE_F32);
    add({columns, ggml_im2col_3d(c_, filter, image, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1, GGML_TYPE_F32)}, {1, Sample::result},
        "input and result");
    add_for_input({ggml_im2col_back(c_, columns, filter, shape.data(), 1, 1, 0, 0, 1, 1, true)});
    add({ggml_conv_2d_direct(c_, filter, image, 1, 1, 0, 0, 1, 1),
         ggml_conv_2d_dw_direct(c_, filter, image, 1, 1, 0, 0, 1, 1),
         ggml_conv_3d_direct(c_, filter, image, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 1),
         ggml_conv_transpose_1d(c_, filter, line, 1, 0, 1), ggml_conv_transpose_2d_p0(c_, filter, image, 1)},
        {0}, "weights");
    add_for_input({ggml_pool_1d(c_, image, GGML_OP_POOL_AVG, 1, 1, 0),
                   ggml_pool_2d(c_, image, GGML_OP_POOL_AVG, 1, 1, 1, 1, 0, 0),
                   ggml_pool_2d_back(c_, image, image, GGML_OP_POOL_AVG, 1, 1, 1, 1, 0, 0),
                   ggml_timestep_embedding(c_, line, n, 1)});
    add({ggml_upscale(c_, image, 2, GGML_SCALE_MODE_NEAREST), ggml_add_rel_pos(c_, line, floats(16), floats(16))});
  }

  void add_recurrent() {
    ggml_tensor *x = floats(), *state = floats(n * n);
    add_for_input({ggml_ssm_conv(c_, x, x), ggml_rwkv_wkv6(c_, x, x, x, x, x, state),
                   ggml_rwkv_wkv7(c_, x, x, x, x, x, x, state), ggml_gated_linear_attn(c_, x, x, x, x, state, 1)});
  }

  void add_by_release() {
    ggml_tensor *x = floats(), *one = floats(1);
#if SICKLE_GGML_SERIES < 21
    add_for_input({ggml_ssm_scan(c_, floats(n, n), x, one, one, x, x, index())});
#else
    add_for_input({ggml_ssm_scan(c_, floats(n, n), x, one, one, x, x, index(), 1), ggml_col2im_1d(c_, x, 1, 1, 0),
                   ggml_dsv4_hc_comb(c_, floats(24), floats(3), floats(24), 1, 1), ggml_dsv4_hc_pre(c_, x, one),
                   ggml_dsv4_hc_post(c_, x, x, one, one)});
    add({ggml_lightning_indexer(c_, x, x, one, halves(1))}, {1}, "keys");
#endif
#if SICKLE_GGML_SERIES >= 101
    add_for_input(
        {ggml_gated_delta_net_ext(c_, x, x, x, one, one, floats(n, n), nullptr, nullptr, nullptr, nullptr, false)});
#elif SICKLE_GGML_SERIES >= 21
    add_for_input({ggml_gated_delta_net(c_, x, x, x, one, one, floats(n, n), 1)});
#elif SICKLE_GGML_SERIES >= 12
    add_for_input({ggml_gated_delta_net(c_, x, x, x, one, one, floats(n * n))});
#endif
#if SICKLE_GGML_SERIES >= 100
    add({ggml_top_k_mask(c_, x, index(), nullptr, nullptr, nullptr), ggml_sleep(c_, x, 1),
         ggml_sigmoid_back(c_, x, x)});
#else
    ggml_tensor* plus_one = ggml_add(c_, x, one);
    plus_one->op = GGML_OP_ADD1;  // whose own function is deprecated
    add({plus_one, ggml_diag_mask_inf(c_, x, 0), ggml_diag_mask_zero(c_, x, 0)});
#endif
  }

  ggml_context* c_;
};

}  // namespace sickle::test
