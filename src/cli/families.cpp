// Each op's definition, in double precision. Sizes are uneven wherever the formats allow it.
#include "cli/families.hpp"

#include <cmath>
#include <limits>

namespace sickle::cli {
namespace {

using enum Type;

// Products and attention round their inputs to 8 or 16 bits.
constexpr double float_error = 1e-9, rounded_error = 2e-4;

template <class Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

double silu(double x) { return x / (1 + std::exp(-x)); }

Table softmax(const Table& logits) {
  const Table totals({1, logits.shape.n1, logits.shape.n2}, [&](Index at) {
    return sum(logits.shape.n0, [&](int64_t i) { return std::exp(logits(i, at.i1, at.i2)); });
  });
  return {logits.shape, [&](Index at) { return std::exp(logits(at.i0, at.i1, at.i2)) / totals(0, at.i1, at.i2); }};
}

Value product(Trial& trial, Type type, int64_t rows, const Value& x) {
  const Value weights = trial.random(type, {x.shape.n0, rows});
  return trial.apply(Op::mul_mat, {weights, x}, {}, {rows, x.shape.n1}, [&](Index at) {
    return sum(x.shape.n0, [&](int64_t i) { return weights(i, at.i0) * x(i, at.i1); });
  });
}

template <Type type, int tokens>
void product(Trial& trial) {
  product(trial, type, 203, trial.random(f32, {768, tokens}));
}

void experts(Trial& trial) {
  constexpr int depth = 256, rows = 72, count = 7, used = 2, tokens = 19;
  const Value weights = trial.random(q4_0, {depth, rows, count}), x = trial.random(f32, {depth, 1, tokens});
  const Value ids = trial.input(i32, {used, tokens}, [](Index at) { return (3 * at.i0 + at.i1 * at.i1) % count; });
  trial.apply(Op::mul_mat_id, {weights, x, ids}, {}, {rows, used, tokens}, [&](Index at) {
    return sum(depth, [&](int64_t i) { return weights(i, at.i0, ids(at.i1, at.i2)) * x(i, 0, at.i2); });
  });
}

Value rms_norm(Trial& trial, const Value& x) {
  constexpr float epsilon = 1e-5f;
  const Table squares({x.shape.n1},
                      [&](Index at) { return sum(x.shape.n0, [&](int64_t i) { return std::pow(x(i, at.i0), 2); }); });
  return trial.apply(Op::rms_norm, {x}, {epsilon}, x.shape,
                     [&](Index at) { return x(at.i0, at.i1) / std::sqrt(squares(at.i1) / x.shape.n0 + epsilon); });
}

// Several launches, so it is also what gets recorded and replayed.
void feed_forward(Trial& trial) {
  constexpr int width = 512, inner = 768;
  const Value x = trial.random(f32, {width}), gains = trial.random(f32, {width}), normed = rms_norm(trial, x);
  const Value scaled =
      trial.apply(Op::mul, {normed, gains}, {}, x.shape, [&](Index at) { return normed(at.i0) * gains(at.i0); });
  const Value gate = product(trial, q4_0, inner, scaled), up = product(trial, q4_0, inner, scaled);
  const Value gated =
      trial.apply(Op::swiglu, {gate, up}, {}, {inner}, [&](Index at) { return silu(gate(at.i0)) * up(at.i0); });
  const Value down = product(trial, q4_0, width, gated);
  trial.apply(Op::add, {down, x}, {}, x.shape, [&](Index at) { return down(at.i0) + x(at.i0); });
}

template <Type type, int length, int tokens>
void attention(Trial& trial) {
  constexpr int size = 128, heads = 4, sharing = 2;
  constexpr float scale = 0.25f;
  const Value queries = trial.random(f32, {size, tokens, heads});
  const Value keys = trial.random(type, {size, length, heads / sharing}), values = trial.random(type, keys.shape);
  const Value mask = trial.input(f16, {length, tokens}, [](Index at) {
    return at.i0 <= length - 9 - tokens + at.i1 ? 0 : -std::numeric_limits<double>::infinity();
  });
  const Table shares = softmax({{length, tokens, heads}, [&](Index at) {
                                  const auto term = [&](int64_t i) {
                                    return queries(i, at.i1, at.i2) * keys(i, at.i0, at.i2 / sharing);
                                  };
                                  return scale * sum(size, term) + mask(at.i0, at.i1);
                                }});
  trial.apply(Op::flash_attn_ext, {queries, keys, values, mask}, {scale}, {size, heads, tokens}, [&](Index at) {
    return sum(length, [&](int64_t key) { return shares(key, at.i2, at.i1) * values(at.i0, key, at.i1 / sharing); });
  });
}

void rope(Trial& trial) {
  constexpr int size = 64, tokens = 11;
  constexpr float base = 10000;
  const Value x = trial.random(f32, {size, 3, tokens});
  const Value positions = trial.input(i32, {tokens}, [](Index at) { return 5 * at.i0; });
  trial.apply(Op::rope, {x, positions}, {0, size, 0, 0, 0, base, 1.f, 0.f, 1.f, 32.f, 1.f}, x.shape, [&](Index at) {
    const double angle = positions(at.i2) * std::pow(base, -static_cast<double>(at.i0 & ~1) / size);
    const double partner = x(at.i0 ^ 1, at.i1, at.i2) * (at.i0 % 2 == 0 ? -1 : 1);
    return x(at.i0, at.i1, at.i2) * std::cos(angle) + partner * std::sin(angle);
  });
}

void norm(Trial& trial) { rms_norm(trial, trial.random(f32, {1025, 5})); }

void soft_max(Trial& trial) {
  const Value x = trial.random(f32, {333, 7});
  const Table shares = softmax(x);
  trial.apply(Op::soft_max, {x}, {1.f}, x.shape, [&](Index at) { return shares(at.i0, at.i1); });
}

void elementwise(Trial& trial) {
  const Value x = trial.random(f32, {1001, 3});
  trial.apply(Op::silu, {x}, {}, x.shape, [&](Index at) { return silu(x(at.i0, at.i1)); });
}

void get_rows(Trial& trial) {
  const Value table = trial.random(q8_0, {96, 50});
  const Value ids = trial.input(i32, {9}, [](Index at) { return 17 * at.i0 % 50; });
  trial.apply(Op::get_rows, {table, ids}, {}, {96, 9}, [&](Index at) { return table(at.i0, ids(at.i1)); });
}

void concat(Trial& trial) {
  const Value left = trial.random(f32, {13, 9}), right = trial.random(f32, {30, 9});
  trial.apply(Op::concat, {left, right}, {0}, {43, 9},
              [&](Index at) { return at.i0 < 13 ? left(at.i0, at.i1) : right(at.i0 - 13, at.i1); });
}

void sum_rows(Trial& trial) {
  const Value x = trial.random(f32, {3001, 9});
  trial.apply(Op::sum_rows, {x}, {}, {1, 9},
              [&](Index at) { return sum(x.shape.n0, [&](int64_t i) { return x(i, at.i1); }); });
}

void argsort(Trial& trial) {
  constexpr int count = 101;  // a prime, so the values are a permutation
  const Value x = trial.input(f32, {count, 3}, [](Index at) { return (37 * at.i0 + 11 * at.i1) % count; });
  const auto place_of_rank = [&](Index at) {
    return sum(count, [&](int64_t i) { return x(i, at.i1) == at.i0 ? i : 0; });
  };
  trial.apply(Op::argsort, {x}, {0}, x.shape, place_of_rank, i32);
}

void convolution(Trial& trial) {
  constexpr int taps = 3, channels = 5;
  const Value filters = trial.random(f32, {taps, taps, channels, 6}), image = trial.random(f32, {19, 13, channels});
  trial.apply(Op::conv_2d, {filters, image}, {1, 1, 0, 0, 1, 1}, {17, 11, 6}, [&](Index at) {
    return sum(taps * taps * channels, [&](int64_t i) {
      const int64_t x = i % taps, y = i / taps % taps, channel = i / taps / taps;
      return filters(x, y, channel, at.i2) * image(at.i0 + x, at.i1 + y, channel);
    });
  });
}

void average_pool(Trial& trial) {
  const Value image = trial.random(f32, {22, 14, 3});
  trial.apply(Op::pool_2d, {image}, {1, 2, 2, 2, 2, 0, 0}, {11, 7, 3}, [&](Index at) {
    return sum(4, [&](int64_t i) { return image(2 * at.i0 + i % 2, 2 * at.i1 + i / 2, at.i2); }) / 4;
  });
}

// The result is a row for each token, and then the last state.
void linear_attention(Trial& trial) {
  constexpr int size = 64, tokens = 5;
  constexpr Shape shape{size, 1, tokens};
  const Value keys = trial.random(f32, shape), values = trial.random(f32, shape), queries = trial.random(f32, shape);
  const Value decays = trial.random(f32, shape), first = trial.random(f32, {size * size});
  const auto state = [&](int64_t key, int64_t value, int64_t last_token) {
    double held = first(key * size + value);
    for (int64_t t = 0; t <= last_token; ++t) held = held * decays(key, 0, t) + keys(key, 0, t) * values(value, 0, t);
    return held;
  };
  trial.apply(Op::gated_linear_attn, {keys, values, queries, decays, first}, {1.f}, {size, tokens + size},
              [&](Index at) {
                if (at.i1 >= tokens) return state(at.i1 - tokens, at.i0, tokens - 1);
                return sum(size, [&](int64_t key) { return queries(key, 0, at.i1) * state(key, at.i0, at.i1); });
              });
}

void merge_streams(Trial& trial) {
  const Value streams = trial.random(f32, {130, 4, 7}), weights = trial.random(f32, {4, 7});
  trial.apply(Op::dsv4_hc_pre, {streams, weights}, {}, {130, 7}, [&](Index at) {
    return sum(4, [&](int64_t i) { return streams(at.i0, i, at.i1) * weights(i, at.i1); });
  });
}

void outer_product(Trial& trial) {
  const Value left = trial.random(f32, {70, 33}), right = trial.random(f32, {45, 33});
  trial.apply(Op::out_prod, {left, right}, {}, {70, 45},
              [&](Index at) { return sum(33, [&](int64_t i) { return left(at.i0, i) * right(at.i1, i); }); });
}

void soft_max_gradient(Trial& trial) {
  const Value gradient = trial.random(f32, {129, 5}), shares = trial.random(f32, gradient.shape);
  trial.apply(Op::soft_max_back, {gradient, shares}, {1.f}, shares.shape, [&](Index at) {
    const double mean = sum(129, [&](int64_t i) { return gradient(i, at.i1) * shares(i, at.i1); });
    return (gradient(at.i0, at.i1) - mean) * shares(at.i0, at.i1);
  });
}

constexpr Family all_families[] = {
    {"product, Q4_0, one token", rounded_error, product<q4_0, 1>},
    {"product, Q4_0, a few tokens", rounded_error, product<q4_0, 3>},
    {"product, Q4_0, many tokens", rounded_error, product<q4_0, 77>},
    {"product, F16, one token", rounded_error, product<f16, 1>},
    {"product, F16, many tokens", rounded_error, product<f16, 77>},
    {"product, F32", float_error, product<f32, 77>},
    {"product, routed experts", rounded_error, experts},
    {"fused layer", 2 * rounded_error, feed_forward},
    {"attention, one token", rounded_error, attention<f16, 256, 1>},
    {"attention, many tokens", rounded_error, attention<f16, 256, 37>},
    {"attention, Q8_0 cache", rounded_error, attention<q8_0, 1280, 1>},
    {"rotation", float_error, rope},
    {"norm", float_error, norm},
    {"softmax", float_error, soft_max},
    {"element-wise", float_error, elementwise},
    {"copy", float_error, get_rows},
    {"layout", 0, concat},
    {"sum", float_error, sum_rows},
    {"sort", 0, argsort},
    {"convolution", rounded_error, convolution},
    {"resampling", float_error, average_pool},
    {"recurrent", float_error, linear_attention},
    {"hyper-connections", float_error, merge_streams},
    {"outer product", float_error, outer_product},
    {"training", float_error, soft_max_gradient},
};

}  // namespace

std::span<const Family> families() { return all_families; }

}  // namespace sickle::cli
