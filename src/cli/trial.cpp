#include "cli/trial.hpp"

#include <cmath>
#include <span>
#include <stdexcept>

namespace sickle::cli {
namespace {

constexpr int quantized_block = 32;

template <class Stored>
Stored append(std::vector<std::byte>& bytes, Stored value) {
  for (const std::byte byte : std::as_bytes(std::span(&value, 1))) bytes.push_back(byte);
  return value;
}

// Both formats have a half scale and then the codes. Q4_0 keeps codes i and i + 16 in one byte, each with 8 added.
void append_block(std::vector<std::byte>& bytes, Type type, std::span<double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  const double scale = append(bytes, static_cast<_Float16>(largest / (type == Type::q4_0 ? 7 : 127)));
  const auto code_of = [&](double& value) {
    const auto code = static_cast<int>(std::lround(value / scale));
    value = code * scale;
    return code;
  };
  if (type == Type::q8_0) {
    for (double& value : values) append<int8_t>(bytes, code_of(value));
  } else {
    for (int i = 0; i < 16; ++i) append<uint8_t>(bytes, (code_of(values[i]) + 8) | (code_of(values[i + 16]) + 8) << 4);
  }
}

// Changes the values to what the bytes hold.
std::vector<std::byte> encode(Type type, std::span<double> values) {
  std::vector<std::byte> bytes;
  if (type == Type::q4_0 || type == Type::q8_0) {
    for (size_t i = 0; i < values.size(); i += quantized_block)
      append_block(bytes, type, values.subspan(i, quantized_block));
    return bytes;
  }
  for (double& value : values) {
    if (type == Type::f16) value = append(bytes, static_cast<_Float16>(value));
    if (type == Type::f32) value = append(bytes, static_cast<float>(value));
    if (type == Type::i32) value = append(bytes, static_cast<int32_t>(value));
  }
  return bytes;
}

std::pair<int32_t, int32_t> block_size_and_bytes(Type type) {
  switch (type) {
    case Type::f32:
    case Type::i32: return {1, 4};
    case Type::f16: return {1, 2};
    case Type::q4_0: return {quantized_block, 2 + quantized_block / 2};
    case Type::q8_0: return {quantized_block, 2 + quantized_block};
    default: throw std::logic_error(std::string("trials have no ") + name_of(type));
  }
}

}  // namespace

Tensor dense_tensor(Type type, Shape shape, std::byte* data) {
  const auto [size, bytes] = block_size_and_bytes(type);
  return reshaped({.data = data, .block_size = size, .block_bytes = bytes, .type = type},
                  {shape.n0, shape.n1, shape.n2, shape.n3});
}

Table::Table(Shape shape, const Formula& formula) : shape(shape) {
  for (int64_t i3 = 0; i3 < shape.n3; ++i3)
    for (int64_t i2 = 0; i2 < shape.n2; ++i2)
      for (int64_t i1 = 0; i1 < shape.n1; ++i1)
        for (int64_t i0 = 0; i0 < shape.n0; ++i0) values.push_back(formula({i0, i1, i2, i3}));
}

Tensor Trial::place(Type type, Shape shape) {
  Tensor tensor = dense_tensor(type, shape, nullptr);
  tensor.data = memory_.emplace_back(allocate_or_throw(device_, tensor.span_bytes())).get();
  return tensor;
}

Value Trial::input(Type type, Shape shape, const Formula& formula) {
  Value value{{shape, formula}, place(type, shape)};
  const std::vector<std::byte> bytes = encode(type, value.values);
  device_.write(value.tensor.data, bytes.data(), bytes.size());
  return value;
}

Value Trial::random(Type type, Shape shape) {
  return input(type, shape, [this](Index) { return std::uniform_real_distribution(-1.0, 1.0)(random_); });
}

Value Trial::apply(Op op, Inputs inputs, std::initializer_list<Word> parameters, Shape shape, const Formula& result,
                   Type type) {
  if (!graph_.empty()) graph_.back().escapes = false;
  Value value{{shape, result}, place(type, shape), static_cast<int>(graph_.size())};
  GraphNode& node = graph_.emplace_back();
  node.op = op;
  node.output = value.tensor;
  for (int slot = 0; const Value& input : inputs) {
    node.inputs[slot] = input.tensor;
    node.producers[slot++] = input.producer;
  }
  std::ranges::transform(parameters, node.raw_parameters.begin(), &Word::bits);
  expected_ = value.values;
  return value;
}

double Trial::error(Engine& engine) {
  const Tensor& output = graph_.back().output;
  const auto program = Engine::compile(graph_);
  std::vector<int32_t> words(expected_.size());
  double worst = 0;
  for (int run = 0; run < 3; ++run) {
    device_.fill(output.data, 0xff, output.span_bytes());
    engine.run(*program);
    device_.read(words.data(), output.data, output.span_bytes());
    double squared_error = 0, squared_size = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      const double found = output.type == Type::i32 ? static_cast<double>(words[i]) : std::bit_cast<float>(words[i]);
      squared_error += (found - expected_[i]) * (found - expected_[i]);
      squared_size += expected_[i] * expected_[i];
    }
    if (std::isnan(squared_error)) return squared_error;
    worst = std::max(worst, squared_error / squared_size);
  }
  return worst;
}

}  // namespace sickle::cli
