// Ops in which each value depends only on the inputs' values at its own place.
#include <functional>

#include "kernels/activations.hpp"
#include "kernels/compose.hpp"
#include "kernels/ops.hpp"
#include "kernels/packed_view.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

float absolute(float x) { return sycl::fabs(x); }
float negative(float x) { return -x; }
float unit_step(float x) { return x > 0 ? 1 : 0; }
float sign(float x) { return unit_step(x) - unit_step(-x); }
float square(float x) { return x * x; }
float square_root(float x) { return sycl::sqrt(x); }
float logarithm(float x) { return sycl::log(x); }
float exponential(float x) { return sycl::exp(x); }
float exponential_less_one(float x) { return sycl::expm1(x); }
float sine(float x) { return sycl::sin(x); }
float cosine(float x) { return sycl::cos(x); }
float hyperbolic_tangent(float x) { return sycl::tanh(x); }
float elu(float x) { return x > 0 ? x : sycl::expm1(x); }
float hard_sigmoid(float x) { return clamped((x + 3) / 6, 0, 1); }
float hard_swish(float x) { return x * hard_sigmoid(x); }
float rounded_down(float x) { return sycl::floor(x); }
float rounded_up(float x) { return sycl::ceil(x); }
float rounded(float x) { return sycl::round(x); }
float truncated(float x) { return sycl::trunc(x); }

// A functor's members are its op's parameters.
struct Scale {
  float factor, bias;
  float operator()(float x) const { return x * factor + bias; }
};

struct Clamp {
  float low, high;
  float operator()(float x) const { return clamped(x, low, high); }
};

struct LeakyRelu {
  float slope;
  float operator()(float x) const { return x > 0 ? x : slope * x; }
};

struct Xielu {
  int32_t kind;
  float alpha_negative, alpha_positive, beta, epsilon;
  float operator()(float x) const {
    return beta * x + (x > 0 ? alpha_positive * x * x : alpha_negative * (sycl::expm1(sycl::fmin(x, epsilon)) - x));
  }
};

struct Fill {
  float value;
  float operator()() const { return value; }
};

struct SiluGradient {
  float operator()(float gradient, float x) const {
    const float s = sigmoid(x);
    return gradient * s * (1 + x * (1 - s));
  }
};

struct SigmoidGradient {
  float operator()(float gradient, float x) const {
    const float s = sigmoid(x);
    return gradient * s * (1 - s);
  }
};

template <float (&function)(float)>
struct Plain {
  float operator()(float x) const { return function(x); }
};

// The functor takes the inputs that `used` numbers.
template <class Functor, int... used>
bool plan_elementwise(Plan& plan, const Node& node) {
  return map_values(plan, name_of(node.op), node.parameters<Functor>(), node.output, node.input(used)...);
}

template <class Functor>
constexpr OpRow unary(Op op) {
  return {op, 1, sizeof(Functor), plan_elementwise<Functor, 0>};
}

template <float (&function)(float)>
constexpr OpRow unary(Op op) {
  return {op, 1, 0, plan_elementwise<Plain<function>, 0>};
}

template <class Functor>
constexpr OpRow binary(Op op) {
  return {op, 2, 0, plan_elementwise<Functor, 0, 1>};
}

// Nearly every graph has such a sum, and the CPU device takes half a second longer to compile the kernel for any
// floats.
bool plan_packed_add(Plan& plan, const Tensor& output, const Tensor& first, const Tensor& second) {
  const Extents& shape = output.shape;
  for (const Tensor* tensor : {&output, &first, &second})
    if (!PackedView::suits(tensor, shape)) return false;
  const Indexer runs({shape[0] / long_run, shape[1], shape[2], shape[3]});
  for_each(plan, "add", output.elements() / long_run,
           [runs, to = PackedView(&output), x = PackedView(&first), y = PackedView(&second)](int64_t index) {
             Coordinates at = runs.element(index);
             at.i0 *= long_run;
             to.from(at).write(0, zip<long_run>(std::plus{}, x.from(at).read<long_run>(), y.from(at).read<long_run>()));
           });
  return true;
}

// Weights of any format are decoded, added to and encoded again.
bool plan_add(Plan& plan, const Node& node) {
  if (plan_packed_add(plan, node.output, node.input(0), node.input(1))) return true;
  if (are_float(node.output, node.input(0))) return plan_elementwise<std::plus<float>, 0, 1>(plan, node);
  if (node.input(0).type == Type::i32 || node.output.type == Type::i32) return false;  // a float would round them
  const Tensor& addends = node.input(1);
  const bool has_one_row = addends.shape[1] == 1;
  if (!has_one_row && addends.shape[1] != node.output.shape[1]) return false;
  return for_each_decoded_part(plan, node.input(0), 1, [&](const Tensor& sums, int64_t first) {
    return plan_op(plan, Op::add, sums, sums, part_of(addends, 1, has_one_row ? 0 : first, sums.shape[1])) &&
           plan_op(plan, Op::cont, part_of(node.output, 1, first, sums.shape[1]), sums);
  });
}

// A single input holds the gate in one half of each row, and what it multiplies in the other.
bool plan_gated_unit(Plan& plan, const Node& node) {
  Tensor gate = node.input(0);
  Tensor up = node.inputs[1].value_or(gate);
  if (!node.inputs[1]) {
    gate.shape = up.shape = node.output.shape;
    Tensor& second = node.parameters<Gate::Parameters>().swapped ? gate : up;
    second.data += second.shape[0] * second.strides[0];
  }
  return map_values(plan, name_of(node.op), Gate::of(node).value(), node.output, gate, up);
}

constexpr OpRow gated(Op op) { return {op, 2, sizeof(Gate::Parameters), plan_gated_unit}; }

// Adds to each row the bias that its id names. An id that names none adds nothing.
bool plan_add_id(Plan& plan, const Node& node) {
  const Tensor& ids = node.input(2);
  if (!are_float(node.output, node.input(0), node.input(1)) || ids.type != Type::i32) return false;
  const FloatView values(node.input(0));
  const FloatView biases(node.input(1));
  const int64_t bias_count = node.input(1).shape[1];
  generate_runs(plan, "add_id", node.output, have_long_runs(values, biases), [=](auto n, const Coordinates& at) {
    const int32_t id = ids.at<int32_t>(at.i1, at.i2);
    const Run<n> run = values.from(at).read<n>();
    if (id < 0 || id >= bias_count) return run;
    return zip<n>(std::plus{}, run, biases.from({at.i0, id, 0, 0}).read<n>());
  });
  return true;
}

constexpr OpRow rows[] = {
    {Op::add, 2, 0, plan_add},
    {Op::add1, 2, 0, plan_add},
    binary<std::minus<float>>(Op::sub),
    binary<std::multiplies<float>>(Op::mul),
    binary<std::divides<float>>(Op::div),
    binary<SiluGradient>(Op::silu_back),
    binary<SigmoidGradient>(Op::sigmoid_back),
    {Op::add_id, 3, 0, plan_add_id},
    {Op::fill, 1, sizeof(Fill), plan_elementwise<Fill>},
    unary<Scale>(Op::scale),
    unary<Clamp>(Op::clamp),
    unary<LeakyRelu>(Op::leaky_relu),
    unary<Xielu>(Op::xielu),
    unary<absolute>(Op::abs),
    unary<sign>(Op::sgn),
    unary<negative>(Op::neg),
    unary<unit_step>(Op::step),
    unary<square>(Op::sqr),
    unary<square_root>(Op::sqrt),
    unary<logarithm>(Op::log),
    unary<exponential>(Op::exp),
    unary<exponential_less_one>(Op::expm1),
    unary<sine>(Op::sin),
    unary<cosine>(Op::cos),
    unary<hyperbolic_tangent>(Op::tanh),
    unary<rounded_down>(Op::floor),
    unary<rounded_up>(Op::ceil),
    unary<rounded>(Op::round),
    unary<truncated>(Op::trunc),
    unary<relu>(Op::relu),
    unary<elu>(Op::elu),
    unary<sigmoid>(Op::sigmoid),
    unary<hard_sigmoid>(Op::hardsigmoid),
    unary<hard_swish>(Op::hardswish),
    unary<softplus>(Op::softplus),
    unary<silu>(Op::silu),
    unary<gelu>(Op::gelu),
    unary<gelu_quick>(Op::gelu_quick),
    unary<gelu_erf>(Op::gelu_erf),
    gated(Op::reglu),
    gated(Op::geglu),
    gated(Op::geglu_erf),
    gated(Op::geglu_quick),
    gated(Op::swiglu),
    gated(Op::swiglu_clamp),
    gated(Op::swiglu_oai),
};

}  // namespace

OpRows elementwise_ops() { return rows; }

}  // namespace sickle
