// Pooling and interpolation.
#include <limits>

#include "formats/any_type.hpp"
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

  // The same of an F32 image, without the peak's place, by `team` lanes that lie along the window's rows.
  template <int team>
  [[nodiscard]] SICKLE_INLINE Window wide_window(const Item& item, const Coordinates& at) const {
    const int first = sycl::max(x.sample(at.i0, 0), 0);
    const int end = sycl::min(x.sample(at.i0, x.taps), static_cast<int>(x.length));
    Window seen;
    y.for_each_tap(at.i1, [&](int sample_y, int) {
      seen.samples += sycl::max(end - first, 0);
#pragma unroll 8
      for (int sample_x = first + item.id() % team; sample_x < end; sample_x += team) {
        const float value = image.at<float>(sample_x, sample_y, at.i2, at.i3);
        seen.sum += value;
        seen.peak = sycl::fmax(seen.peak, value);
      }
    });
    if (kind == PoolKind::maximum)
      seen.peak = item.reduce_lanes<team>(seen.peak, Max{});
    else
      seen.sum = item.reduce_lanes<team>(seen.sum, Sum{});
    return seen;
  }
};

// ggml counts the padding in an average of two dimensions, but not of one.
bool pool_windows(Plan& plan, const Node& node, const Pool& pool) {
  if (!pool.is_valid() || !are_float(node.output)) return false;
  const auto result = [pool, counts_padding = node.op == Op::pool_2d](const Pool::Window& window) {
    if (pool.kind == PoolKind::maximum) return window.peak;
    return window.sum / (counts_padding ? pool.area() : static_cast<float>(sycl::max(window.samples, 1)));
  };
  const Tensor& output = node.output;
  if (pool.x.taps < plan.caps().sub_group_size || !are_f32(pool.image)) {
    generate(plan, name_of(node.op), output, [=](const Coordinates& at) { return result(pool.window(at)); });
    return true;
  }
  constexpr int team = 8, group_size = 128;
  const int64_t count = output.elements();
  for_each_group(plan, name_of(node.op), {ceil_div(count * team, group_size), group_size},
                 [=, places = Indexer(output.shape)](const Item& item, int64_t group) {
                   const int64_t index = (group * group_size + item.id()) / team;
                   const Coordinates at = places.element(sycl::min(index, count - 1));
                   const float value = result(pool.wide_window<team>(item, at));
                   if (index < count && item.id() % team == 0) store_float(address(output, at), output.type, value);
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
  int length;  // of the input
  float factor;
  float centre;  // of a pixel

  [[nodiscard]] int inside(int sample) const { return sycl::clamp(sample, 0, length - 1); }
  [[nodiscard]] int nearest(int i) const { return inside(static_cast<int>(static_cast<float>(i) / factor)); }
  [[nodiscard]] float place(int i) const { return (static_cast<float>(i) + centre) / factor; }

  // Gives output number i, as a function of the values that read(sample) gives. These filters repeat the edge.
  template <Filter filter>
  [[nodiscard]] SICKLE_INLINE auto interpolator(int i) const {
    if constexpr (filter == Filter::nearest) {
      return [sample = nearest(i)](const auto& read) SICKLE_INLINE_LAMBDA { return read(sample); };
    } else {
      constexpr int radius = filter == Filter::bicubic ? 2 : 1;
      const float at = place(i) - centre, first = sycl::floor(at) - (radius - 1);
      return [=, this, first_sample = static_cast<int>(first)](const auto& read) SICKLE_INLINE_LAMBDA {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < 2 * radius; ++tap) {
          const float distance = first + static_cast<float>(tap) - at;
          sum += (radius == 2 ? cubic_weight(distance) : 1 - sycl::fabs(distance)) * read(inside(first_sample + tap));
        }
        return sum;
      };
    }
  }

  // A triangle as wide as an output pixel, which leaves out what lies past the edge.
  template <class Read>
  [[nodiscard]] SICKLE_INLINE float antialiased(int i, const Read& read) const {
    const float at = place(i), radius = sycl::fmax(1.f, 1 / factor);
    const int end = sycl::min(static_cast<int>(at + radius + centre), length);
    float sum = 0;
    float total_weight = 0;
    for (int sample = sycl::max(static_cast<int>(at - radius + centre), 0); sample < end; ++sample) {
      const float weight = sycl::fmax(1 - sycl::fabs(static_cast<float>(sample) - (at - centre)) / radius, 0.f);
      sum += weight * read(sample);
      total_weight += weight;
    }
    return total_weight > 0 ? sum / total_weight : sum;
  }
};

template <class F>
struct Upscaling {
  Tensor image;
  Scaling x, y, z, w;

  // A function from (column, row) to pixel, in the plane that an output comes from.
  [[nodiscard]] SICKLE_INLINE auto plane(const Coordinates& at) const {
    return [this, start = image.row(0, z.nearest(at.i2), w.nearest(at.i3))](int column, int row) SICKLE_INLINE_LAMBDA {
      return load_float(start + column * image.strides[0] + row * image.strides[1], F::type);
    };
  }

  template <Filter filter>
  void interpolate(Plan& plan, const Tensor& output) const {
    generate_runs(plan, "upscale", output, true,
                  [*this]<int n>(RunLength<n>, const Coordinates& at) SICKLE_INLINE_LAMBDA {
                    const auto pixel = plane(at);
                    const auto down = y.template interpolator<filter>(at.i1);
                    Run<n> run;
#pragma unroll
                    for (int i = 0; i < n; ++i) {
                      const auto across = x.template interpolator<filter>(at.i0 + i);
                      run[i] = down([&](int row) { return across([&](int column) { return pixel(column, row); }); });
                    }
                    return run;
                  });
  }

  void antialias(Plan& plan, const Tensor& output) const {
    generate(plan, "upscale", output, [*this](const Coordinates& at) {
      const auto pixel = plane(at);
      return y.antialiased(
          at.i1, [&](int row) { return x.antialiased(at.i0, [&](int column) { return pixel(column, row); }); });
    });
  }
};

// Only width and height are filtered.
bool plan_upscale(Plan& plan, const Node& node) {
  const Tensor& image = node.input(0);
  const auto how = node.parameters<Interpolation>();
  if (!are_float(image, node.output) || image.elements() == 0) return false;
  if (how.filter > Filter::bicubic || how.unknown_flags || (how.antialias && how.filter != Filter::bilinear))
    return false;
  constexpr int64_t max_extent = 1 << 30;
  if (std::max(std::ranges::max(image.shape), std::ranges::max(node.output.shape)) > max_extent) return false;
  const auto scaling = [&](int d) {
    const auto from = static_cast<int>(image.shape[d]);
    const int64_t to = node.output.shape[d];
    const int ends = how.align_corners && d < 2 && from > 1 && to > 1 ? 1 : 0;
    return Scaling{from, static_cast<float>(to - ends) / static_cast<float>(from - ends), how.align_corners ? 0 : 0.5f};
  };
  return FloatFormats::visit(image.type, [&]<class F>(F) {
    const Upscaling<F> upscaling{image, scaling(0), scaling(1), scaling(2), scaling(3)};
    if (how.antialias)
      upscaling.antialias(plan, node.output);
    else if (how.filter == Filter::nearest)
      upscaling.template interpolate<Filter::nearest>(plan, node.output);
    else if (how.filter == Filter::bilinear)
      upscaling.template interpolate<Filter::bilinear>(plan, node.output);
    else
      upscaling.template interpolate<Filter::bicubic>(plan, node.output);
  });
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
