#include "kernels/rotation.hpp"

#include <numbers>

#include "kernels/launch.hpp"

namespace sickle {
namespace {

struct RopeTable {
  RopeParameters rope;
  const int32_t* positions;
  const float* divisors;
  Rotation::Turn* turns;
  int64_t tokens;
  int pairs;
  float step, ramp_start, ramp_length, magnitude, direction;

  // Which of a token's four positions a pair turns by, and how many steps down its frequency is.
  [[nodiscard]] Pack<int, 2> source_of(int pair) const {
    if (!(rope.mode & RopeParameters::sectioned)) return {0, pair};
    const int a = rope.sections[0], b = rope.sections[1], c = rope.sections[2];
    const int sector = pair % (a + b + c + rope.sections[3]);
    if (rope.mode == RopeParameters::interleaved)
      return {sector / 3 < (sector % 3 == 0 ? a : sector % 3 == 1 ? b : c) ? sector % 3 : 3, pair};
    const int section = (sector >= a) + (sector >= a + b) + (sector >= a + b + c);
    const int start = section == 0 ? 0 : section == 1 ? a : section == 2 ? a + b : a + b + c;
    // A vision section starts its frequencies afresh, unless it follows an empty one.
    const bool restarts = section == 0 || (section == 1 ? a : section == 2 ? b : c) != 0;
    return {section, rope.mode == RopeParameters::vision && restarts ? sector - start : pair};
  }

  void operator()(int64_t index) const {
    const auto pair = static_cast<int>(index % pairs);
    const auto [section, steps] = source_of(pair).at;
    // Step by step, to round as ggml's CPU backend does: at far positions the rounding is a visible angle.
    const int64_t token = index / pairs;
    auto angle = static_cast<float>(positions[section * tokens + token]);
    for (int i = 0; i < steps; ++i) angle *= step;
    if (divisors) angle /= divisors[pair];
    const float mix =
        rope.extrapolation * (1 - sycl::clamp((static_cast<float>(pair) - ramp_start) / ramp_length, 0.F, 1.F));
    angle =
        rope.extrapolation == 0 ? rope.frequency_scale * angle : rope.frequency_scale * angle * (1 - mix) + angle * mix;
    turns[index] = {sycl::cos(angle) * magnitude, sycl::sin(angle) * magnitude * direction};
  }
};

}  // namespace

std::optional<Rotation> plan_rotation(Plan& plan, const Node& node) {
  using enum RopeParameters::Mode;
  const auto rope = node.parameters<RopeParameters>();
  const Tensor& positions = node.input(1);
  const std::optional<Tensor>& divisors = node.inputs[2];
  const int pairs = rope.mode == vision ? rope.dimensions : rope.dimensions / 2;
  const bool has_sections = rope.mode == sectioned || rope.mode == vision || rope.mode == interleaved;
  if (has_sections ? rope.sections[0] + rope.sections[1] + rope.sections[2] <= 0
                   : rope.mode != adjacent && rope.mode != halves)
    return std::nullopt;
  if (rope.unused_past != 0 || pairs < 0 || rope.offset < 0 || rope.offset % 2 != 0 ||
      rope.offset + 2 * pairs > node.output.shape[0] || positions.type != Type::i32 || !positions.is_dense())
    return std::nullopt;
  if (divisors && (divisors->type != Type::f32 || !divisors->is_dense() || divisors->elements() < pairs))
    return std::nullopt;

  const int64_t tokens = node.output.shape[2];
  TableKey key{name_of(node.op), {positions, divisors}, node.raw_parameters};
  const auto* turns = plan.table<Rotation::Turn>(key, tokens * pairs, [&](Rotation::Turn* table) {
    // YaRN blends between the pairs that turn beta_fast and beta_slow times over the original context.
    const auto dimensions = static_cast<float>(rope.dimensions);
    const auto pair_turning = [&](float times) {
      return dimensions *
             sycl::log(static_cast<float>(rope.original_context) / (times * 2 * std::numbers::pi_v<float>)) /
             (2 * sycl::log(rope.base));
    };
    const float fast = pair_turning(rope.beta_fast), slow = pair_turning(rope.beta_slow);
    const float start = std::max(0.F, rope.has_unrounded_ramp ? fast : sycl::floor(fast));
    const float end = std::min(dimensions - 1, rope.has_unrounded_ramp ? slow : sycl::ceil(slow));
    const float boost = rope.extrapolation == 0 ? 1 : 1 + 0.1F * sycl::log(1 / rope.frequency_scale);
    for_each(plan, "rope table", tokens * pairs,
             RopeTable{.rope = rope,
                       .positions = reinterpret_cast<const int32_t*>(positions.data),
                       .divisors = floats_of(divisors),
                       .turns = table,
                       .tokens = tokens,
                       .pairs = pairs,
                       .step = static_cast<float>(sycl::pow(double{rope.base}, double{-2 / dimensions})),
                       .ramp_start = start,
                       .ramp_length = std::max(0.001F, end - start),
                       .magnitude = rope.magnitude * boost,
                       .direction = node.op == Op::rope_back ? -1.F : 1.F});
  });
  return Rotation{turns, pairs, rope.offset, rope.mode == adjacent};
}

}  // namespace sickle
