// A small graph with random inputs, and its exact result.
#pragma once

#include <bit>
#include <functional>
#include <initializer_list>
#include <memory>
#include <random>
#include <vector>

#include "graph/engine.hpp"

namespace sickle::cli {

struct Index {
  int64_t i0, i1, i2, i3;
};

struct Shape {
  int64_t n0, n1 = 1, n2 = 1, n3 = 1;
};

Tensor dense_tensor(Type type, Shape shape, std::byte* data);

using Formula = std::function<double(Index)>;

// A formula's values on the host.
class Table {
 public:
  Table(Shape shape, const Formula& formula);

  double operator()(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const {
    return values[i0 + shape.n0 * (i1 + shape.n1 * (i2 + shape.n2 * i3))];
  }

  Shape shape;
  std::vector<double> values;
};

// A tensor on the device, and what it should hold.
struct Value : Table {
  Tensor tensor;
  int producer = GraphNode::outside;
};

// An op's parameters are 32-bit words of either kind.
struct Word {
  Word(int32_t value) : bits(value) {}
  Word(float value) : bits(std::bit_cast<int32_t>(value)) {}
  int32_t bits;
};

class Trial {
 public:
  explicit Trial(Device& device) : device_(device) {}

  Value input(Type type, Shape shape, const Formula& formula);  // rounded to the type
  Value random(Type type, Shape shape);                         // from -1 to 1

  using Inputs = std::initializer_list<std::reference_wrapper<const Value>>;
  Value apply(Op op, Inputs inputs, std::initializer_list<Word> parameters, Shape shape, const Formula& result,
              Type type = Type::f32);

  // The last result's squared error over its squared size: the worst of a first run, a recording and a replay.
  double error(Engine& engine);

 private:
  Tensor place(Type type, Shape shape);

  Device& device_;
  std::mt19937 random_{1};
  std::vector<std::shared_ptr<std::byte>> memory_;
  Graph graph_;
  std::vector<double> expected_;
};

}  // namespace sickle::cli
