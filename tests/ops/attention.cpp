#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/harness.hpp"

namespace sickle::test {
namespace {

// ggml's own bound. Its CPU backend sums F16 values in F16.
constexpr double attention_error = 5e-4;

struct Case {
  int64_t head_size = 64, tokens = 20, keys = 192, kv_heads = 2, sharing = 2, batches = 1;
  ggml_type key_type = GGML_TYPE_F16, value_type = GGML_TYPE_F16;
  std::function<bool(int64_t token, int64_t key)> is_visible;  // without it there is no mask
  bool sinks = false;
  int64_t latent_size = 0;  // if the values are the start of each key
  float max_bias = 0, soft_cap = 0, query_range = 1;

  ggml_tensor* operator()(Builder& g) const {
    constexpr std::array heads_first{0, 2, 1, 3};
    ggml_tensor* q = g.permuted(GGML_TYPE_F32, {head_size, tokens, kv_heads * sharing, batches}, heads_first,
                                uniform(-4 * query_range, 4 * query_range));
    ggml_tensor* k = g.permuted(key_type, {head_size, keys, kv_heads, batches}, heads_first);
    ggml_tensor* v = g.permuted(value_type, {head_size, keys, kv_heads, batches}, heads_first);
    if (latent_size) v = ggml_view_4d(g, k, latent_size, keys, kv_heads, batches, k->nb[1], k->nb[2], k->nb[3], 0);
    const Fill mask_values = generated([*this](int64_t index, Random& random) {
      if (!is_visible(index / keys % tokens, index % keys)) return -double{INFINITY};
      return max_bias > 0 ? random.real(-2, 0) : 0;
    });
    ggml_tensor* mask = is_visible ? g.tensor(GGML_TYPE_F16, {keys, tokens, 1, batches}, mask_values) : nullptr;
    const float scale = 1 / std::sqrt(static_cast<float>(head_size)) / query_range;
    ggml_tensor* result = ggml_flash_attn_ext(g, q, k, v, mask, scale, max_bias, soft_cap);
    if (sinks) ggml_flash_attn_ext_add_sinks(result, g.tensor(GGML_TYPE_F32, {kv_heads * sharing}, uniform(-3, 6)));
    return result;
  }
};

bool causal(int64_t token, int64_t key) { return key <= 100 + token; }

TEST(Attention, RandomShapes) {
  Random random(1);
  for (int i = 0; i < 40; ++i) {
    Case one{.head_size = random.pick({40, 64, 80, 128, 256, 320}),
             .tokens = random.pick({1, 3, 19, 70}),
             .keys = random.pick({2, 113, 200, 640}),
             .kv_heads = random.between(1, 2),
             .sharing = random.pick({1, 3, 4, 20}),
             .batches = random.between(1, 2),
             .sinks = random.chance(),
             .soft_cap = random.pick({0.F, 0.F, 5.F})};
    if (one.sharing == 20) one.tokens = 1;
    if (random.chance(0.8)) one.is_visible = causal, one.max_bias = random.pick({0.F, 8.F});
    EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error})) << "case " << i;
  }
}

TEST(Attention, ValuesMayBeTheStartOfTheirKeys) {
  for (const auto& [head_size, latent_size] : {std::pair{64, 32}, {576, 512}})
    for (const int64_t tokens : {1, 70}) {
      const Case one{.head_size = head_size,
                     .tokens = tokens,
                     .keys = 330,
                     .kv_heads = 1,
                     .sharing = 16,
                     .is_visible = causal,
                     .sinks = true,
                     .latent_size = latent_size};
      EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error})) << head_size << " by " << tokens;
    }
}

TEST(Attention, WideHeadsOfManyRows) {
  for (const int64_t head_size : {192, 320, 512})
    EXPECT_TRUE(matches_cpu(Case{.head_size = head_size, .tokens = 135, .keys = 600, .sharing = 4},
                            {.max_error = attention_error}));
}

TEST(Attention, EveryCacheType) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                               GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL})
    for (const int64_t tokens : {1, 20}) {
      const Case one{.head_size = 96,
                     .tokens = tokens,
                     .key_type = type,
                     .value_type = tokens == 1 ? type : GGML_TYPE_F16,
                     .is_visible = causal};
      EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error})) << ggml_type_name(type);
    }
}

TEST(Attention, FormatsThatOnlyWeightsHave) {
  const Case one{.head_size = 256, .key_type = GGML_TYPE_Q6_K, .value_type = GGML_TYPE_MXFP4, .is_visible = causal};
  EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error}));
}

TEST(Attention, MaskedRowsAreZeros) {
  for (const bool sinks : {false, true}) {
    const Case one{
        .tokens = 64, .is_visible = [](int64_t token, int64_t /*key*/) { return token >= 14; }, .sinks = sinks};
    EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error}));
    const Values result = result_of(one);
    for (int64_t i = 0; i < 14 * one.head_size * one.kv_heads * one.sharing; ++i) ASSERT_EQ(result[i], 0) << i;
  }
}

// Few rows and many keys make work-groups share the keys, some of them with nothing to see.
TEST(Attention, LongSparseCache) {
  for (const int64_t first_visible : {0, 512, 1950}) {
    const Case one{
        .tokens = 1, .keys = 2048, .kv_heads = 1, .sharing = 16, .is_visible = [=](int64_t /*token*/, int64_t key) {
          return key >= first_visible && key / 200 != 4;
        }};
    EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error, .runs = 3}));
  }
}

// Only one share of the keys may count a sink, and no share may write past a head that ends inside a slice.
TEST(Attention, SharedKeysOfOddHeads) {
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_F32}) {
    const Case one{
        .head_size = 42, .tokens = 2, .keys = 1001, .batches = 2, .key_type = type, .value_type = type, .sinks = true};
    EXPECT_TRUE(matches_cpu(one, {.max_error = attention_error})) << ggml_type_name(type);
  }
}

// Older releases build no such nodes but pass them on. The reference is the same attention on what they stand for.
struct Indirect {
  bool has_lists, has_bias;
  int64_t head_size = 64, tokens = 3, columns = 70, kv_heads = 3, batches = 2;
  static constexpr int64_t cache_rows = 90, entries = 5;

  ggml_tensor* build(Builder& g, bool is_reference) const {
    const int64_t heads = 2 * kv_heads;
    const auto is_padding = [*this](int64_t index) { return index % columns % 7 == 3; };
    ggml_tensor* q = g.tensor(GGML_TYPE_F32, {head_size, tokens, heads, batches});
    const Shape cache =
        has_lists ? Shape{head_size, cache_rows, kv_heads} : Shape{head_size, columns, kv_heads, batches};
    std::array kv{g.tensor(GGML_TYPE_F16, cache), g.tensor(GGML_TYPE_F16, cache)};
    ggml_tensor* mask =
        g.tensor(GGML_TYPE_F16, {columns, tokens, 1, batches},
                 generated([=](int64_t index, Random&) { return is_padding(index) ? -double{INFINITY} : 0; }));
    ggml_tensor* lists = g.tensor(GGML_TYPE_I32, {columns, batches}, generated([=](int64_t index, Random&) {
                                    return is_padding(index) && !is_reference ? -1 : index * 13 % cache_rows;
                                  }));
    ggml_tensor* sinks = g.tensor(GGML_TYPE_F32, {heads}, uniform(0, 6));
    const auto entry = [](int64_t column, int64_t token) { return (column + 3 * token) % entries; };
    const auto bias = [](int64_t number) { return static_cast<double>(number * 7 % 11) / 4; };

    std::array whole{kv[0], kv[1]};
    for (ggml_tensor*& rows : whole) {
      if (!has_lists) continue;
      ggml_tensor* picks =
          ggml_repeat_4d(g, ggml_reshape_3d(g, lists, columns, 1, batches), columns, kv_heads, batches, 1);
      rows = ggml_get_rows(g, ggml_repeat_4d(g, rows, head_size, cache_rows, kv_heads, batches), picks);
    }
    if (is_reference && has_bias)
      mask = g.tensor(GGML_TYPE_F16, {columns, tokens, heads, batches}, generated([=, *this](int64_t index, Random&) {
                        const int64_t row = index / columns, token = row / tokens / heads * tokens + row % tokens;
                        return is_padding(index) ? -double{INFINITY}
                                                 : bias((token * heads + row / tokens % heads) * entries +
                                                        entry(index % columns, token));
                      }));
    ggml_tensor* result = ggml_flash_attn_ext(g, q, whole[0], whole[1], mask, 0.2F, 0, 0);
    ggml_flash_attn_ext_add_sinks(result, sinks);
    if (is_reference) return result;
    std::ranges::copy(kv, result->src + 1);
    if (has_lists) result->src[5] = lists;
    if (has_bias) {
      result->op_params[5] = 1;
      result->src[6] = g.tensor(GGML_TYPE_F32, {entries, heads, tokens * batches},
                                generated([=](int64_t index, Random&) { return bias(index); }));
      result->src[7] =
          g.tensor(GGML_TYPE_I32, {columns, tokens * batches},
                   generated([=, *this](int64_t index, Random&) { return entry(index % columns, index / columns); }));
    }
    return result;
  }

  [[nodiscard]] double error() const {
    return nmse(result_of([&](Builder& g) { return build(g, false); }),
                result_of([&](Builder& g) { return build(g, true); }));
  }
};

TEST(Attention, ListedRows) { EXPECT_LT((Indirect{.has_lists = true}.error()), attention_error); }

TEST(Attention, IndexedBias) {
  if (!std::getenv("SICKLE_GPU_SCHEDULE")) GTEST_SKIP() << "left to gpu_schedule/attention, which has its kernel";
  EXPECT_LT((Indirect{.has_bias = true}.error()), attention_error);
  EXPECT_LT((Indirect{.has_lists = true, .has_bias = true}.error()), attention_error);
}

// Two heads' rows fill the scratch.
TEST(Attention, ListedRowsAreGatheredInParts) {
  EXPECT_LT((Indirect{.has_lists = true, .tokens = 1, .columns = 100'000}.error()), attention_error);
}

TEST(Attention, QueriesFarBeyondHalfRange) {
  for (const int64_t tokens : {1, 20}) {
    const Values expected = result_of(Case{.tokens = tokens, .is_visible = causal});
    EXPECT_TRUE(matches(Case{.tokens = tokens, .is_visible = causal, .query_range = 0x1p40F},
                        [&] { return Values(expected); }));
  }
}

TEST(Attention, KeysAndValuesAtTheEndOfHalfRange) {
  for (const int64_t tokens : {1, 20}) {
    const auto build = [&](Builder& g) {
      ggml_tensor* queries = g.tensor(GGML_TYPE_F32, {64, tokens, 2}, constant(3));
      ggml_tensor* cache = g.tensor(GGML_TYPE_F16, {64, 1024}, constant(61440));
      return ggml_flash_attn_ext(g, queries, cache, cache, nullptr, 1, 0, 0);
    };
    EXPECT_TRUE(matches(build, [&] { return Values(64 * tokens * 2, 61440); }));
  }
}

TEST(Attention, AWholeHalfOfTheKeysMayBeMasked) {
  for (const bool first_half : {false, true}) {
    const auto is_visible = [=](int64_t /*token*/, int64_t key) { return (key < 512) == first_half; };
    EXPECT_TRUE(
        matches_cpu(Case{.tokens = 64, .keys = 1024, .is_visible = is_visible}, {.max_error = attention_error}));
  }
}

}  // namespace
}  // namespace sickle::test
