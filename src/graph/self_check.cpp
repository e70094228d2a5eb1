#include "graph/self_check.hpp"

#include <bit>
#include <format>
#include <map>
#include <random>

#include "device/gemm.hpp"
#include "device/log.hpp"
#include "graph/engine.hpp"
#include "graph/steps.hpp"

namespace sickle {
namespace {

// Squared error over squared size. Rounding operands to bf16 gives about 1e-5, and one misplaced row of 256 gives 1e-2.
constexpr double max_error = 2e-4;

class Samples {
 public:
  explicit Samples(Device& device) : device_(device) {}

  Node product(Type weights, int64_t columns) {
    constexpr int64_t depth = 512, rows = 256;
    return {.op = Op::mul_mat,
            .output = random(Type::f32, {rows, columns, 1, 1}),
            .inputs = {random(weights, {depth, rows, 1, 1}), random(Type::f32, {depth, columns, 1, 1})}};
  }

  Node attention(Type cache, int64_t size, int64_t tokens) {
    constexpr int64_t keys = 1024, heads = 2;
    return {.op = Op::flash_attn_ext,
            .output = random(Type::f32, {size, heads, tokens, 1}),
            .inputs = {random(Type::f32, {size, tokens, heads, 1}), random(cache, {size, keys, 1, 1}),
                       random(cache, {size, keys, 1, 1})},
            .raw_parameters = {std::bit_cast<int32_t>(.25F)}};
  }

 private:
  // F32, F16 or Q8_0, with values of up to 1 in size.
  Tensor random(Type type, const Extents& shape) {
    Tensor tensor{.block_size = is_float(type) ? 1 : 32, .type = type};
    tensor.block_bytes = type == Type::f32 ? 4 : type == Type::f16 ? 2 : 34;
    tensor = reshaped(tensor, shape);
    std::vector<uint16_t> words(tensor.span_bytes() / 2);
    for (uint16_t& word : words) word = static_cast<uint16_t>(random_());
    // One word of each block holds its exponent.
    for (size_t first = 0; first < words.size(); first += tensor.block_bytes / 2) {
      uint16_t& word = words[first + (type == Type::f32)];
      word = type == Type::f32 ? (word & 0x807f) | 0x3f00 : (word & 0x83ff) | (type == Type::f16 ? 0x3800 : 0x1c00);
    }
    tensor.data = memory_.emplace_back(allocate_or_throw(device_, tensor.span_bytes())).get();
    device_.write(tensor.data, words.data(), tensor.span_bytes());
    return tensor;
  }

  Device& device_;
  std::minstd_rand random_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

std::vector<float> result_of(Device& device, Engine& engine, const Graph& graph) {
  const Tensor& output = graph.front().output;
  std::vector<float> result(output.elements());
  device.fill(output.data, 0xff, output.span_bytes());  // not a number
  const auto program = Engine::compile(graph);
  engine.run(*program);
  device.read(result.data(), output.data, output.span_bytes());
  return result;
}

DeviceCaps portable(DeviceCaps caps) {
  caps.forgo_matrix_units();
  caps.gemm = nullptr;
  return caps;
}

// False, with a warning, unless every node comes out as on the portable kernels.
bool passes(std::string_view path, Device& device, const DeviceCaps& caps, std::initializer_list<Node> nodes) {
  Engine tried(device, {}, caps), trusted(device, {}, portable(caps));  // no sample needs a codebook
  for (const Node& node : nodes) {
    const Graph graph{{node}};
    const std::vector<float> expected = result_of(device, trusted, graph);
    try {
      const std::vector<float> actual = result_of(device, tried, graph);
      double error = 0, size = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        size += expected[i] * expected[i];
      }
      if (!(error <= max_error * size))
        throw std::runtime_error(std::format("it differs from the portable kernel by {:.1e}", error / size));
    } catch (const OutOfMemory&) {
      throw;  // which says nothing of the path
    } catch (const std::exception& fault) {
      log(Level::warning,
          std::format("not using {} on {}: in {}, {}", path, device.info().description, describe(graph), fault.what()));
      return false;
    }
  }
  log(Level::debug, std::format("checked {} on {}", path, device.info().description));
  return true;
}

}  // namespace

DeviceCaps without_faulty_paths(Device& device, DeviceCaps caps) {
  Samples samples(device);
  const Gemm* gemm = std::exchange(caps.gemm, nullptr);
  if (!caps.is_proven && caps.has_tiles &&
      !passes(
          "the matrix units", device, caps,
          {samples.product(Type::f16, 200), samples.product(Type::q8_0, 200), samples.product(Type::q8_0, 13),
           samples.product(Type::q8_0, 4), samples.attention(Type::f16, 128, 70), samples.attention(Type::q8_0, 64, 70),
           samples.attention(Type::f16, 256, 70), samples.attention(Type::f16, 128, 1)}))
    caps = portable(caps);

  caps.gemm = gemm;
  if (gemm && !passes(gemm->name, device, caps, {samples.product(Type::q8_0, 70), samples.product(Type::f32, 70)}))
    caps.gemm = nullptr;
  return caps;
}

DeviceCaps checked_caps(Device& device, const Graph& graph) {
  const DeviceCaps& caps = device.info().caps;
  if (caps.is_proven && !caps.gemm) return caps;
  constexpr Op products[] = {Op::mul_mat, Op::mul_mat_id, Op::flash_attn_ext, Op::conv_2d, Op::conv_3d};
  if (std::ranges::find_first_of(graph, products, {}, &Node::op) == graph.end()) return portable(caps);

  struct Verdicts {
    std::mutex mutex;
    std::map<const Device*, DeviceCaps> caps;
  };
  static auto* const verdicts = new Verdicts;  // never destroyed, like the devices
  const std::scoped_lock lock(verdicts->mutex);
  if (!verdicts->caps.contains(&device)) verdicts->caps.emplace(&device, without_faulty_paths(device, caps));
  return verdicts->caps[&device];
}

}  // namespace sickle
