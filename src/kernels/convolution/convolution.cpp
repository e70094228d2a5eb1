// Convolutions, and the unfolding of images into columns that turns them into matrix products.
#include "kernels/convolution/convolution.hpp"

#include <numeric>

#include "formats/any_type.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

template <int dimensions>
struct Sliding {
  int32_t stride[dimensions], padding[dimensions], dilation[dimensions];

  [[nodiscard]] WindowAxis axis(int d, int64_t length, int64_t taps, int64_t positions) const {
    return {length, taps, positions, stride[d], padding[d], dilation[d]};
  }

  [[nodiscard]] WindowAxis axis(int d, const Tensor& image, const Tensor& filters, const Tensor& output) const {
    return axis(d, image.shape[d], filters.shape[d], output.shape[d]);
  }
};

struct Unfolding {
  Sliding<2> sliding;
  int32_t is_2d;

  [[nodiscard]] int dimensions() const { return is_2d ? 2 : 1; }

  [[nodiscard]] Patches patches(const Tensor& image, const Tensor& filters, const Tensor& columns) const {
    const WindowAxis x = sliding.axis(0, image.shape[0], filters.shape[0], columns.shape[1]);
    if (!is_2d) return {x, {}, {}, image.shape[1], image.shape[2]};
    return {x, sliding.axis(1, image.shape[1], filters.shape[1], columns.shape[2]), {}, image.shape[2], image.shape[3]};
  }
};

bool holds_patches(const Tensor& columns, const Patches& patches) {
  return are_float(columns) && columns.is_dense() && columns.shape[0] == patches.size() &&
         columns.rows() == patches.count();
}

// Lanes lie along a patch, so that they write together. Each serves a strip of placements with one set of divisions.
bool unfold(Plan& plan, std::string_view name, const Patches& patches, const Volume& image, const Tensor& columns) {
  constexpr int strip = 8;
  if (!is_float(image.type) || !holds_patches(columns, patches) || !patches.fit_int()) return false;
  Extents strips = patches.placements();
  strips[0] = ceil_div(strips[0], strip);
  const int64_t count = patches.size() * strips[0] * strips[1] * strips[2] * strips[3];
  for_each(
      plan, name, count,
      [=, size = Divisor(patches.size()), taps = Indexer(patches.taps()), places = Indexer(strips)](int64_t index) {
        const auto [strip_index, tap_index] = size.divide(index);
        const Coordinates tap = taps.element(tap_index);
        Coordinates at = places.element(strip_index);
        at.i0 *= strip;
        Run<strip> values;
#pragma unroll
        for (int i = 0; i < strip; ++i) values[i] = patches.read(image, {at.i0 + i, at.i1, at.i2, at.i3}, tap);
        const int64_t line = (at.i3 * patches.z.positions + at.i2) * patches.y.positions + at.i1;
        const int64_t first = (line * patches.x.positions + at.i0) * size.value() + tap_index;
        const FloatRow to{columns.data + first * columns.block_bytes, size.value() * columns.block_bytes, columns.type};
#pragma unroll
        for (int i = 0; i < strip; ++i)
          if (at.i0 + i < patches.x.positions) to.write<1>(i, {values[i]});
      });
  return true;
}

bool plan_im2col(Plan& plan, const Node& node) {
  const auto unfolding = node.parameters<Unfolding>();
  const Patches patches = unfolding.patches(node.input(1), node.input(0), node.output);
  return unfold(plan, "im2col", patches, Volume::of(node.input(1), unfolding.dimensions(), 0), node.output);
}

struct Unfolding3d {
  Sliding<3> sliding;
  int32_t channels;
};

bool plan_im2col_3d(Plan& plan, const Node& node) {
  const auto parameters = node.parameters<Unfolding3d>();
  const Tensor& image = node.input(1);
  if (parameters.channels <= 0 || image.shape[3] < parameters.channels) return false;
  const int64_t images = image.shape[3] / parameters.channels;
  const Extents positions{node.output.shape[1], node.output.shape[2], node.output.shape[3] / images};
  const auto axis = [&](int d) {
    return parameters.sliding.axis(d, image.shape[d], node.input(0).shape[d], positions[d]);
  };
  return unfold(plan, "im2col_3d", {axis(0), axis(1), axis(2), parameters.channels, images},
                Volume::of(image, 3, parameters.channels), node.output);
}

// Fills `output` with the runs that compute(Coordinates, count) gives, which lie along dimension 1 or 2.
// They share their loops over a window, and their loads are in flight together.
template <class Compute>
void generate_along(Plan& plan, std::string_view name, const Tensor& output, int dimension, const Compute& compute) {
  Extents runs = output.shape;
  runs[dimension] = ceil_div(runs[dimension], long_run);
  const int64_t extent = output.shape[dimension], stride = output.strides[dimension];
  for_each(plan, name, runs[0] * runs[1] * runs[2] * runs[3], [=, places = Indexer(runs)](int64_t index) {
    Coordinates at = places.element(index);
    const int64_t first = long_run * (dimension == 1 ? at.i1 : at.i2);
    at = dimension == 1 ? Coordinates{at.i0, first, at.i2, at.i3} : Coordinates{at.i0, at.i1, first, at.i3};
    const auto count = static_cast<int>(std::min<int64_t>(extent - first, long_run));
    store_strided_run<long_run>(address(output, at), output.type, stride, compute(at, count), count);
  });
}

// The transpose of unfolding, in one or two dimensions: each sample gathers what was copied from it.
bool fold(Plan& plan, std::string_view name, const Patches& patches, const Tensor& columns, const Tensor& image) {
  if (!are_float(image) || !image.is_dense() || !holds_patches(columns, patches)) return false;
  const WindowAxis& x = patches.x;
  const WindowAxis& y = patches.y;
  if (!x.is_reversible() || !y.is_reversible()) return false;
  const Tensor planes = reshaped(image, {x.length, y.length, patches.channels, patches.images});
  return FloatFormats::visit(columns.type, [&]<class F>(F) {
    const auto* values = reinterpret_cast<const F::Element*>(columns.data);
    generate_along(plan, name, planes, 2,
                   [=, size = patches.size(), taps = x.taps * y.taps](const Coordinates& at, int count) {
                     Run<long_run> sums{};
                     y.for_each_cover(at.i1, [&](int position_y, int tap_y) {
                       x.for_each_cover(at.i0, [&](int position_x, int tap_x) {
                         const int64_t patch = (at.i3 * y.positions + position_y) * x.positions + position_x;
                         const auto* first = values + patch * size + at.i2 * taps + tap_y * x.taps + tap_x;
#pragma unroll
                         for (int i = 0; i < long_run; ++i) sums[i] += F::widen(first[sycl::min(i, count - 1) * taps]);
                       });
                     });
                     return sums;
                   });
  });
}

bool plan_im2col_back(Plan& plan, const Node& node) {
  const Patches patches = node.parameters<Unfolding>().patches(node.output, node.input(1), node.input(0));
  return fold(plan, "im2col_back", patches, node.input(0), node.output);
}

struct Folding {
  int32_t stride, channels, padding;
};

bool plan_col2im(Plan& plan, const Node& node) {
  const auto [stride, channels, padding] = node.parameters<Folding>();
  const Tensor& columns = node.input(0);
  if (channels <= 0) return false;
  const WindowAxis x{node.output.shape[0], columns.shape[0] / channels, columns.shape[1], stride, padding};
  return fold(plan, "col2im_1d", {x, {}, {}, channels, 1}, columns, node.output);
}

bool convolve(Plan& plan, const Node& node, const Convolution& c) {
  if (!are_float(c.image, c.filters, c.output) || !c.patches.fit_int()) return false;
  if (!plan.attempt([&] { return convolve_on_matrix_units(plan, c, node.input(1)); })) convolve_in_floats(plan, c);
  return true;
}

bool plan_conv_2d(Plan& plan, const Node& node) {
  const Tensor& filters = node.input(0);
  const Tensor& image = node.input(1);
  const auto axis = [&](int d) { return node.parameters<Sliding<2>>().axis(d, image, filters, node.output); };
  return convolve(plan, node,
                  {{axis(0), axis(1), {}, image.shape[2], image.shape[3]},
                   Volume::of(image, 2, 0),
                   Volume::of(filters, 2, 0),
                   Volume::of(node.output, 2, 0),
                   filters.shape[3]});
}

struct Convolution3d {
  Sliding<3> sliding;
  int32_t channels, images, filters;
};

bool plan_conv_3d(Plan& plan, const Node& node) {
  const auto p = node.parameters<Convolution3d>();
  const auto axis = [&](int d) { return p.sliding.axis(d, node.input(1), node.input(0), node.output); };
  return convolve(plan, node,
                  {{axis(0), axis(1), axis(2), p.channels, p.images},
                   Volume::of(node.input(1), 3, p.channels),
                   Volume::of(node.input(0), 3, p.channels),
                   Volume::of(node.output, 3, p.filters),
                   p.filters});
}

// Each phase sees every stride-th tap, running backwards over the image.
bool convolve_transposed(Plan& plan, const Node& node, int dimensions, int stride) {
  if (stride <= 0) return false;
  const Extents& image = node.input(1).shape;
  const Extents& filters = node.input(0).shape;
  const Extents& output = node.output.shape;
  const auto axis = [&](int d) {
    if (d >= dimensions) return WindowAxis{};
    return WindowAxis{image[d], ceil_div(filters[d], stride), ceil_div(output[d], stride), 1, 0, -1};
  };
  const auto phases = [&](int d) { return d < dimensions ? Phases{stride, filters[d], output[d]} : Phases{}; };
  Volume weights = Volume::of(node.input(0), dimensions, 0);
  std::swap(weights.channel, weights.outer);
  return convolve(plan, node,
                  {{axis(0), axis(1), {}, image[dimensions], image[dimensions + 1]},
                   Volume::of(node.input(1), dimensions, 0),
                   weights,
                   Volume::of(node.output, dimensions, 0),
                   output[dimensions],
                   phases(0),
                   phases(1)});
}

bool plan_conv_transpose_1d(Plan& plan, const Node& node) {
  const auto sliding = node.parameters<Sliding<1>>();
  return sliding.padding[0] == 0 && sliding.dilation[0] == 1 && convolve_transposed(plan, node, 1, sliding.stride[0]);
}

bool plan_conv_transpose_2d(Plan& plan, const Node& node) {
  return convolve_transposed(plan, node, 2, node.parameters<int32_t>());
}

bool plan_conv_depthwise(Plan& plan, const Node& node) {
  const Tensor& filters = node.input(0);
  const Tensor& image = node.input(1);
  const WindowAxis x = node.parameters<Sliding<2>>().axis(0, image, filters, node.output);
  const WindowAxis y = node.parameters<Sliding<2>>().axis(1, image, filters, node.output);
  if (!are_float(filters, image, node.output) || !x.fits_int() || !y.fits_int()) return false;
  // Lanes follow the output's order in memory.
  Tensor output = node.output;
  const bool channels_first = output.strides[2] < output.strides[0];
  if (channels_first)
    for (Extents* order : {&output.shape, &output.strides}) std::rotate(order->begin(), &(*order)[2], &(*order)[3]);
  const auto convolve_with = [&]<class F, int at_once>(F, RunLength<at_once>) {
    generate_along(plan, "conv_2d_dw", output, channels_first ? 2 : 1, [=](Coordinates at, int /*count*/) {
      if (channels_first) at = {at.i1, at.i2, at.i0, at.i3};
      Run<long_run> sums{};
      x.for_each_tap(at.i0, [&](int sample_x, int tap_x) {
        const std::byte* column = address(image, {sample_x, 0, at.i2, at.i3});
        const std::byte* weights = address(filters, {tap_x, 0, 0, at.i2});

#pragma unroll at_once
        for (int tap_y = 0; tap_y < static_cast<int>(y.taps); ++tap_y, weights += filters.strides[1]) {
          Run<long_run> samples;
#pragma unroll
          for (int i = 0; i < long_run; ++i) {
            const int sample_y = y.sample(sycl::min(at.i1 + i, y.positions - 1), tap_y);
            samples[i] = y.has(sample_y) ? load_float(column + sample_y * image.strides[1], F::type) : 0;
          }
          const float weight = load_float(weights, filters.type);
#pragma unroll
          for (int i = 0; i < long_run; ++i) sums[i] += weight * samples[i];
        }
      });
      return sums;
    });
  };
  // Only a large window gains from more loads in flight than it has registers to lose.
  return FloatFormats::visit(image.type, [&](auto format) {
    y.taps >= 5 ? convolve_with(format, RunLength<5>{}) : convolve_with(format, RunLength<1>{});
  });
}

// Mamba's depthwise convolution along time, which also transposes. Lanes lie along time, so that they read together,
// and a few along the channels, so that they write whole sectors.
bool plan_ssm_conv(Plan& plan, const Node& node) {
  const Tensor& signal = node.input(0);
  const Tensor& filters = node.input(1);
  if (!are_f32(signal, filters, node.output)) return false;
  const FloatView to(node.output);
  const Extents& shape = node.output.shape;
  with_run_length(to.has_long_runs(), [&](auto n) {
    const int64_t across = std::gcd(shape[0] / n, 4);
    const Indexer indexer({across, shape[1], shape[0] / n / across, shape[2]});
    for_each(plan, "ssm_conv", node.output.elements() / n, [=](int64_t index) {
      const auto [near, time, far, sequence] = indexer.element(index);
      const Coordinates at{time, far * across + near, sequence};
      constexpr int channels = decltype(n)::value;
      const int64_t first = at.i1 * channels;
      Run<channels> sums{};
#pragma unroll 4
      for (int64_t tap = 0; tap < filters.shape[0]; ++tap)
#pragma unroll
        for (int c = 0; c < channels; ++c)
          sums[c] += signal.at<float>(at.i0 + tap, first + c, at.i2) * filters.at<float>(tap, first + c);
      to.from({first, at.i0, at.i2, 0}).write(0, sums);
    });
  });
  return true;
}

constexpr OpRow rows[] = {
    {Op::im2col, 2, sizeof(Unfolding), plan_im2col},
    {Op::im2col_3d, 2, sizeof(Unfolding3d), plan_im2col_3d},
    {Op::im2col_back, 2, sizeof(Unfolding), plan_im2col_back},
    {Op::col2im_1d, 1, sizeof(Folding), plan_col2im},
    {Op::conv_2d, 2, sizeof(Sliding<2>), plan_conv_2d},
    {Op::conv_3d, 2, sizeof(Convolution3d), plan_conv_3d},
    {Op::conv_transpose_1d, 2, sizeof(Sliding<1>), plan_conv_transpose_1d},
    {Op::conv_transpose_2d, 2, sizeof(int32_t), plan_conv_transpose_2d},
    {Op::conv_2d_dw, 2, sizeof(Sliding<2>), plan_conv_depthwise},
    {Op::ssm_conv, 2, 0, plan_ssm_conv},
};

}  // namespace

OpRows convolution_ops() { return rows; }

}  // namespace sickle
