// Pooling and interpolation.
#include <limits>

#include "kernels/ops.hpp"
#include "kernels/runs.hpp"
#include "kernels/window.hpp"

namespace sickle {
namespace {

enum class PoolKind : int32_t { maximum, average };

template <int dimensions>
struct PoolParameters {
  PoolKind kind;
  int32_t taps[dimensions], stride[dimensions], padding[dimensions];
};

struct Pool {
  PoolKind kind;
  WindowAxis x, y;
  Tensor image;

  template <int dimensions>
  static Pool of(const Node& node, const Tensor& image, const Tensor& pooled) {
    const auto p = node.parameters<PoolParameters<dimensions>>();
    const auto axis = [&](int d) {
      if (d >= dimensions) return WindowAxis{image.shape[d], 1, image.shape[d]};
      return WindowAxis{image.shape[d], p.taps[d], pooled.shape[d], p.stride[d], p.padding[d]};
    };
    return {p.kind, axis(0), axis(1), image};
  }

  [[nodiscard]] bool is_valid() const {
    return (kind == PoolKind::maximum || kind == PoolKind::average) && are_float(image) && x.is_reversible() &&
           y.is_reversible();
  }

  [[nodiscard]] float area() const { return static_cast<float>(x.taps * y.taps); }

  struct Window {
    float sum = 0, peak = std::numeric_limits<float>::lowest();
    int samples = 0, peak_x = -1, peak_y = -1;  // the first of equal peaks
  };

  [[nodiscard]] SICKLE_INLINE Window window(const Coordinates& at) const {
    Window seen;
    y.for_each_tap(at.i1, [&](int sample_y, int) {
      x.for_each_tap(at.i0, [&](int sample_x, int) {
        const float value = load_float(address(image, {sample_x, sample_y, at.i2, at.i3}), image.type);
        seen.sum += value;
        ++seen.samples;
        if (value > seen.peak) seen = {seen.sum, value, seen.samples, sample_x, sample_y};
      });
    });
    return seen;
  }
};

// ggml counts the padding in an average of two dimensions, but not of one.
bool pool_windows(Plan& plan, const Node& node, const Pool& pool) {
  if (!pool.is_valid() || !are_float(node.output)) return false;
  generate(plan, name_of(node.op), node.output, [pool, counts_padding = node.op == Op::pool_2d](const Coordinates& at) {
    const Pool::Window window = pool.window(at);
    if (pool.kind == PoolKind::maximum) return window.peak;
    return window.sum / (counts_padding ? pool.area() : static_cast<float>(sycl::max(window.samples, 1)));
  });
  return true;
}

template <int dimensions>
bool plan_pool(Plan& plan, const Node& node) {
  return pool_windows(plan, node, Pool::of<dimensions>(node, node.input(0), node.output));
}

bool plan_pool_back(Plan& plan, const Node& node) {
  const Tensor& gradient = node.input(0);
  const Pool pool = Pool::of<2>(node, node.input(1), gradient);
  if (!pool.is_valid() || !are_f32(gradient, node.output)) return false;
  generate(plan, "pool_2d_back", node.output, [=](const Coordinates& at) {
    float sum = 0;
    pool.y.for_each_cover(at.i1, [&](int y, int) {
      pool.x.for_each_cover(at.i0, [&](int x, int) {
        if (pool.kind == PoolKind::maximum) {
          const Pool::Window window = pool.window({x, y, at.i2, at.i3});
          if (window.peak_x != at.i0 || window.peak_y != at.i1) return;
        }
        sum += gradient.at<float>(x, y, at.i2, at.i3);
      });
    });
    return pool.kind == PoolKind::average ? sum / pool.area() : sum;
  });
  return true;
}

enum class Filter : uint8_t { nearest, bilinear, bicubic };

struct Interpolation {
  Filter filter;
  bool align_corners : 1;
  bool antialias : 1;
  uint8_t unknown_flags : 6;
};

// Keys' cubic convolution kernel with a = -0.75, the usual one in image libraries.
float cubic_weight(float distance) {
  constexpr float a = -0.75f;
  const float d = sycl::fabs(distance);
  return d <= 1 ? 1 + d * d * ((a + 2) * d - a - 3) : a * (d - 1) * (d - 2) * (d - 2);
}

// One dimension of a change of size. The arithmetic is in floats, since rounding decides which sample is nearest.
struct Scaling {
  int64_t length;  // of the input
  float factor;
  float centre;  // of a pixel

  [[nodiscard]] int64_t inside(int64_t sample) const { return std::clamp<int64_t>(sample, 0, length - 1); }
  [[nodiscard]] int64_t nearest(int64_t i) const {
    return inside(static_cast<int64_t>(static_cast<float>(i) / factor));
  }

  // Filters the values that read(sample) gives, for output number i.
  template <class Read>
  [[nodiscard]] SICKLE_INLINE float filtered(Interpolation how, int64_t i, const Read& read) const {
    const float place = (static_cast<float>(i) + centre) / factor;
    const float radius = how.antialias ? sycl::fmax(1.f, 1 / factor) : how.filter == Filter::bicubic ? 2 : 1;
    // Antialiasing leaves out what lies past the edge. The other filters repeat the edge.
    int64_t first = static_cast<int64_t>(sycl::floor(place - centre) - radius) + 1;
    int64_t end = first + 2 * static_cast<int64_t>(radius);
    if (how.antialias) {
      first = std::max<int64_t>(static_cast<int64_t>(place - radius + centre), 0);
      end = sycl::min(static_cast<int64_t>(place + radius + centre), length);
    }
    float sum = 0;
    float total_weight = 0;
    for (int64_t sample = first; sample < end; ++sample) {
      const float distance = static_cast<float>(sample) - (place - centre);
      const float weight =
          how.filter == Filter::bicubic ? cubic_weight(distance) : sycl::fmax(1 - sycl::fabs(distance) / radius, 0.f);
      sum += weight * read(inside(sample));
      total_weight += weight;
    }
    return how.antialias && total_weight > 0 ? sum / total_weight : sum;
  }
};

// Only width and height are filtered.
bool plan_upscale(Plan& plan, const Node& node) {
  const Tensor& image = node.input(0);
  const auto how = node.parameters<Interpolation>();
  if (!are_float(image, node.output) || image.elements() == 0) return false;
  if (how.filter > Filter::bicubic || how.unknown_flags || (how.antialias && how.filter != Filter::bilinear))
    return false;
  const auto scaling = [&](int d) {
    const int64_t from = image.shape[d];
    const int64_t to = node.output.shape[d];
    const int ends = how.align_corners && d < 2 && from > 1 && to > 1 ? 1 : 0;
    return Scaling{from, static_cast<float>(to - ends) / static_cast<float>(from - ends), how.align_corners ? 0 : 0.5f};
  };
  generate(plan, "upscale", node.output,
           [=, x = scaling(0), y = scaling(1), z = scaling(2), w = scaling(3)](const Coordinates& at) {
             const std::byte* plane = image.row(0, z.nearest(at.i2), w.nearest(at.i3));
             const auto pixel = [&](int64_t i0, int64_t i1) {
               return load_float(plane + i0 * image.strides[0] + i1 * image.strides[1], image.type);
             };
             if (how.filter == Filter::nearest) return pixel(x.nearest(at.i0), y.nearest(at.i1));
             return y.filtered(how, at.i1, [&](int64_t i1) {
               return x.filtered(how, at.i0, [&](int64_t i0) { return pixel(i0, i1); });
             });
           });
  return true;
}

constexpr OpRow rows[] = {
    {Op::pool_1d, 1, sizeof(PoolParameters<1>), plan_pool<1>},
    {Op::pool_2d, 1, sizeof(PoolParameters<2>), plan_pool<2>},
    {Op::pool_2d_back, 2, sizeof(PoolParameters<2>), plan_pool_back},
    {Op::upscale, 1, sizeof(Interpolation), plan_upscale},
};

}  // namespace

OpRows resample_ops() { return rows; }

}  // namespace sickle
