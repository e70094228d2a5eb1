// Whole graphs made at random from the pieces of models, so that fusion, reordering, aliasing and replay meet.
// --gtest_repeat goes on to new seeds, and SICKLE_TEST_SEED sets the first.
#include <bit>
#include <cmath>
#include <cstdlib>
#include <deque>

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

using Changes = std::vector<std::function<void()>>;

// Every step takes values of one shape, [width, tokens], from a pool, and adds such values to it. Those in the
// middle of a chain join it too, so that a later step may read what a fusion would have left out.
class Generator {
 public:
  // Each of the changes alters one parameter or address of the graph once it has its memory.
  Generator(Builder& builder, Changes& changes, bool is_reference)
      : g(builder), changes_(changes), is_reference_(is_reference) {}

  ggml_tensor* generate() {
    for (int i = 0; i < 2; ++i) ggml_set_input(pool_.emplace_back(g.tensor(GGML_TYPE_F32, {width_, tokens_})));
    for (auto steps = g.random.between(1, 7); steps > 0; --steps) {
      using G = Generator;
      const auto step = g.random.pick({&G::normalize, &G::project, &G::feed_forward, &G::attend, &G::mix_experts,
                                       &G::combine, &G::activate, &G::change_in_place, &G::rearrange});
      (this->*step)(any_value());
    }
    return pool_.back();
  }

 private:
  using Tensor = ggml_tensor*;

  // Each node enters the graph as it is made, so that the order does not rest on the order of C++'s arguments.
  Tensor keep(Tensor value) {
    g.compute(value);
    if (g.random.chance(0.04)) g.output(value);
    if (value->type == GGML_TYPE_F32 && ggml_are_same_shape(value, pool_.front()) && ggml_is_contiguous_rows(value))
      pool_.push_back(value);
    return value;
  }

  Tensor any_value() { return g.random.chance(0.6) ? pool_.back() : pool_[g.random.between(0, std::ssize(pool_) - 1)]; }
  Tensor dense(Tensor x) { return ggml_is_contiguous(x) ? x : keep(ggml_cont(g, x)); }

  Tensor vector_for(Tensor x) {
    Tensor vector = g.tensor(GGML_TYPE_F32, {x->ne[0]}, uniform(0.5, 1.5));
    if (Tensor other = std::exchange(last_vector_, vector); other && ggml_are_same_shape(other, vector))
      changes_.emplace_back([=] { vector->data = other->data; });
    return vector;
  }

  Tensor with_changeable_parameter(Tensor node, float other) {
    changes_.emplace_back([=] { node->op_params[0] = std::bit_cast<int32_t>(other); });
    return keep(node);
  }

  // Scaled so that a product is about as large as its input. Decoded, they keep the reference from rounding that input.
  Tensor weights(int64_t columns, int64_t rows, int64_t experts = 1) {
    if (g.random.chance(0.2)) type_ = any_type();
    const double limit = std::sqrt(3. / static_cast<double>(columns));
    const ggml_type type = columns % ggml_blck_size(type_) == 0 ? type_ : GGML_TYPE_Q4_0;
    Tensor stored = g.stock_tensor(type, {columns, rows, experts}, limit);
    return is_reference_ ? ggml_cast(g, stored, GGML_TYPE_F32) : stored;
  }

  // Few, because the CPU device takes seconds to compile each kernel.
  ggml_type any_type() { return g.random.pick({GGML_TYPE_F16, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}); }

  Tensor product(Tensor x, int64_t rows) {
    x = keep(ggml_mul_mat(g, weights(x->ne[0], rows), x));
    return g.random.chance(0.2) ? keep(ggml_add(g, x, vector_for(x))) : x;
  }

  Tensor add_residual(Tensor x, Tensor residual) {
    return keep(g.random.chance() ? ggml_add(g, x, residual) : ggml_add(g, residual, x));
  }

  Tensor normalize(Tensor x) {
    x = with_changeable_parameter(g.random.chance(0.8) ? ggml_rms_norm(g, x, 1e-5f) : ggml_norm(g, x, 1e-5f), 1);
    if (g.random.chance(0.9)) x = keep(ggml_mul(g, x, vector_for(x)));
    return g.random.chance(0.1) ? keep(ggml_add(g, x, vector_for(x))) : x;
  }

  Tensor project(Tensor x) {
    Tensor residual = any_value();
    x = product(g.random.chance() ? normalize(x) : x, width_);
    return g.random.chance() ? add_residual(x, residual) : x;
  }

  Tensor gated(Tensor gate, Tensor up) {
    const auto kind = g.random.pick({GGML_GLU_OP_SWIGLU, GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_REGLU});
    return keep(g.random.chance(0.8) ? ggml_glu_split(g, gate, up, kind) : ggml_glu_split(g, up, gate, kind));
  }

  Tensor feed_forward(Tensor residual) {
    const auto hidden = g.random.pick<int64_t>({width_, width_, 96, 256});
    Tensor x = normalize(residual);
    Tensor gate = product(x, hidden);
    return add_residual(product(gated(gate, product(x, hidden)), width_), residual);
  }

  Tensor attend(Tensor residual) {
    const int64_t head = width_ % 128 == 0 && g.random.chance() ? 128 : 64;
    const int64_t heads = width_ / head;
    const int64_t key_heads = g.random.chance() ? heads : 1;
    const auto length = g.random.pick<int64_t>({64, 256});
    const int mode = g.random.pick({GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX});
    const bool normalizes_heads = g.random.chance(0.3);
    const bool is_flash = g.random.chance(0.7);
    const ggml_type cache_type = is_flash && g.random.chance(0.3) ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
    Tensor positions = g.tensor(GGML_TYPE_I32, {tokens_}, integers(0, 300));
    Tensor slots = g.tensor(GGML_TYPE_I64, {tokens_}, distinct_indices(length));

    Tensor x = normalize(residual);
    const auto split = [&](int64_t count) {
      return ggml_reshape_3d(g, product(x, head * count), head, count, tokens_);
    };
    const auto rotate = [&](Tensor part) {
      return keep(ggml_rope(g, normalizes_heads ? normalize(part) : part, positions, static_cast<int>(head), mode));
    };
    const auto store = [&](Tensor part) {
      Tensor cache = g.stock_tensor(cache_type, {head * key_heads, length}, 1);
      keep(ggml_set_rows(g, cache, ggml_view_2d(g, part, head * key_heads, tokens_, part->nb[2], 0), slots));
      if (g.random.chance(0.3)) g.output(cache);
      return ggml_permute(g, ggml_reshape_3d(g, cache, head, key_heads, length), 0, 2, 1, 3);
    };
    Tensor q = ggml_permute(g, rotate(split(heads)), 0, 2, 1, 3);
    Tensor v = split(key_heads);
    Tensor k = store(rotate(split(key_heads)));
    v = store(v);

    const Fill some_masked = generated([=](int64_t i, Random& r) { return i % length && r.chance() ? -INFINITY : 0; });
    Tensor mask = g.tensor(GGML_TYPE_F16, {length, tokens_}, some_masked);
    constexpr float scale = 0.1f, other_scale = 0.02f;
    if (is_flash) {
      x = ggml_flash_attn_ext(g, q, k, v, mask, scale, 0, 0);
      x = keep(ggml_reshape_2d(g, with_changeable_parameter(x, other_scale), width_, tokens_));
    } else {
      Tensor shares = ggml_soft_max_ext(g, keep(ggml_mul_mat(g, k, q)), mask, scale, 0);
      with_changeable_parameter(shares, other_scale);
      x = keep(ggml_mul_mat(g, ggml_cont(g, ggml_transpose(g, v)), shares));
      x = keep(ggml_cont_2d(g, ggml_permute(g, x, 0, 2, 1, 3), width_, tokens_));
    }
    return add_residual(product(x, width_), residual);
  }

  // The router's scores are a leaf, since rounding could make the two backends choose different experts.
  Tensor mix_experts(Tensor residual) {
    constexpr int experts = 4;
    const int used = static_cast<int>(g.random.between(1, 3));
    Tensor x = ggml_reshape_3d(g, normalize(residual), width_, 1, tokens_);
    Tensor scores = keep(ggml_soft_max(g, g.tensor(GGML_TYPE_F32, {experts, tokens_}, distinct_indices(experts))));
    Tensor ids = keep(ggml_argsort_top_k(g, scores, used));
    Tensor shares = keep(ggml_get_rows(g, ggml_reshape_3d(g, scores, 1, experts, tokens_), ids));
    if (g.random.chance()) {
      shares = ggml_reshape_2d(g, shares, used, tokens_);
      shares = keep(ggml_div(g, shares, keep(ggml_clamp(g, ggml_sum_rows(g, shares), 1e-4f, INFINITY))));
      shares = ggml_reshape_3d(g, shares, 1, used, tokens_);
    }
    const auto routed = [&](Tensor in, int64_t rows) {
      return keep(ggml_mul_mat_id(g, weights(in->ne[0], rows, experts), in, ids));
    };
    Tensor gate = routed(x, 64);
    x = keep(ggml_mul(g, routed(gated(gate, routed(x, 64)), width_), shares));
    std::vector<Tensor> parts(used);
    for (int i = 0; i < used; ++i) parts[i] = keep(ggml_view_2d(g, x, width_, tokens_, x->nb[2], i * x->nb[1]));
    x = parts[0];
    for (int i = 1; i < used; ++i) x = keep(ggml_add(g, x, parts[i]));
    return add_residual(x, residual);
  }

  Tensor combine(Tensor x) {
    Tensor other = any_value();
    if (g.random.chance(0.2)) other = ggml_view_1d(g, other, width_, 0);
    return keep(g.random.chance(0.7) ? ggml_add(g, x, other) : ggml_mul(g, x, keep(ggml_tanh(g, dense(other)))));
  }

  Tensor activate(Tensor x) {
    if (g.random.chance(0.3)) return with_changeable_parameter(ggml_scale(g, dense(x), 0.7f), -1);
    return keep(ggml_unary(g, dense(x), g.random.pick({GGML_UNARY_OP_SILU, GGML_UNARY_OP_RELU, GGML_UNARY_OP_NEG})));
  }

  Tensor change_in_place(Tensor x) {
    x = dense(x);
    switch (g.random.between(0, 4)) {
      case 0: return with_changeable_parameter(ggml_scale_inplace(g, x, 1.5f), 0.5f);
      case 1: return keep(ggml_add_inplace(g, x, vector_for(x)));
      case 2: return keep(ggml_mul_inplace(g, keep(ggml_rms_norm_inplace(g, x, 1e-5f)), vector_for(x)));
      case 3: return keep(ggml_cpy(g, product(x, width_), x));
      default:
        Tensor half = ggml_view_2d(g, x, width_ / 2, tokens_, x->nb[1], g.random.between(0, 1) * sizeof(float));
        keep(ggml_cpy(g, g.tensor(GGML_TYPE_F32, {width_ / 2, tokens_}), half));
        return keep(ggml_dup(g, x));
    }
  }

  Tensor rearrange(Tensor x) {
    switch (g.random.between(0, 3)) {
      case 0: {
        Tensor both = keep(ggml_concat(g, x, any_value(), 0));
        const size_t offset = g.random.pick<int64_t>({0, 1, 2, 16, width_ - 1, width_});
        return keep(ggml_view_2d(g, both, width_, tokens_, both->nb[1], offset * sizeof(float)));
      }
      case 1: {
        Tensor cube = ggml_reshape_3d(g, dense(x), 8, width_ / 8, tokens_);
        return keep(ggml_cont_2d(g, keep(ggml_permute(g, cube, 2, 0, 1, 3)), width_, tokens_));
      }
      case 2:
        // Scaled, or a later difference from x would leave nothing but the rounding, on which no two backends agree.
        x = ggml_scale(g, dense(x), 0.6f);
        return keep(ggml_cast(g, keep(ggml_cast(g, x, GGML_TYPE_F16)), GGML_TYPE_F32));
      default: return keep(ggml_get_rows(g, x, g.tensor(GGML_TYPE_I32, {tokens_}, integers(0, tokens_ - 1))));
    }
  }

  Builder& g;
  Changes& changes_;
  bool is_reference_;
  Tensor last_vector_ = nullptr;
  int64_t width_ = g.random.pick({64, 192, 256, 256, 512});
  int64_t tokens_ = g.random.pick({1, 1, 1, 2, 3, 8, 35});
  ggml_type type_ = any_type();
  std::vector<Tensor> pool_;
};

uint64_t next_seed() {
  static uint64_t seed = [] {
    const char* first = std::getenv("SICKLE_TEST_SEED");
    return first ? std::stoull(first) : 1;
  }();
  return seed++;
}

// One graph, on Sickle and on ggml's CPU backend.
class Trial {
 public:
  Trial(uint64_t seed, ggml_backend_t backend, ggml_backend_t cpu) : seed_(seed) {
    EXPECT_EQ(graph_.refused_by(backend), nullptr) << "seed " << seed << describe(graph_.graph());
    graph_.place(backend, placement_);
    reference_.place(cpu);
  }

  // The first run launches kernel by kernel, the second is a replay, and the third has a change.
  void start(int run, ggml_tallocr& room) {
    if (run == 2) graph_.start(room);  // which is recorded
    if (run == 3 && !changes_.empty()) {
      const int64_t change = random_.between(0, std::ssize(changes_) - 1);
      changes_[change]();
      reference_changes_[change]();
    }
    graph_.fill_leaves(seed_ + run);
    graph_.start(room);
    reference_.fill_leaves(seed_ + run);
    expected_ = reference_.run();
  }

  void check(int run) {
    // Activations are rounded to eight bits in up to twenty products in a row.
    constexpr double max_error = 5e-3;
    const std::vector<Values> actual = graph_.finish();
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_LE(nmse(actual[i], expected_[i]), max_error)
          << graph_.outputs()[i]->name << " in run " << run << " of seed " << seed_ << ", placement "
          << static_cast<int>(placement_) << describe(graph_.graph());
  }

 private:
  static Build build(Changes& changes, bool is_reference) {
    return [&changes, is_reference](Builder& g) { return Generator(g, changes, is_reference).generate(); };
  }

  uint64_t seed_;
  Random random_{seed_};
  Placement placement_ =
      random_.pick({Placement::separate, Placement::allocator, Placement::scheduler, Placement::scheduler});
  Changes changes_, reference_changes_;
  PlacedGraph graph_{build(changes_, false), seed_}, reference_{build(reference_changes_, true), seed_};
  std::vector<Values> expected_;
};

// All the graphs are in flight together. On a card that others use, each wait takes milliseconds.
TEST(RandomGraphs, MatchTheCpu) {
  constexpr int graphs = 40;
  static const ByteTensor results(pinned_memory(), graphs << 21);
  const ggml_backend_ptr backend = new_backend(), cpu = new_cpu_backend();
  std::deque<Trial> trials;
  while (trials.size() < graphs) trials.emplace_back(next_seed(), backend.get(), cpu.get());
  for (int run = 1; run <= 3; ++run) {
    ggml_tallocr room = ggml_tallocr_new(results.buffer.get());
    for (Trial& trial : trials) trial.start(run, room);
    ggml_backend_synchronize(backend.get());
    for (Trial& trial : trials) trial.check(run);
  }
}

}  // namespace
}  // namespace sickle::test
