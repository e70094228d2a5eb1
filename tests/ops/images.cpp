// Convolution, pooling and interpolation.
#include <algorithm>
#include <tuple>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

// A random sliding window, and an image that it fits.
struct Windows {
  Shape taps, image;
  int stride[3]{}, padding[3]{}, dilation[3]{};

  Windows(Builder& g, int dimensions) {
    for (int d = 0; d < dimensions; ++d) {
      taps[d] = small(g, 1, 4);
      stride[d] = small(g, 1, 3);
      padding[d] = small(g, 0, 2);
      dilation[d] = small(g, 1, 2);
      image[d] = taps[d] * dilation[d] + small(g, 0, 24 / dimensions);
    }
  }

  // For an op that ends with the parameters of two dimensions.
  template <class Op, class... Arguments>
  ggml_tensor* slide(const Op& op, Arguments... first) const {
    return op(first..., stride[0], stride[1], padding[0], padding[1], dilation[0], dilation[1]);
  }
};

// Small whole numbers are exact in fp16, to which the CPU backend rounds the image if the filters have that type.
ggml_tensor* whole_numbers(Builder& g, ggml_type type, const Shape& shape) {
  return g.tensor(type, shape, integers(-8, 8));
}
ggml_type filter_type(Builder& g) { return g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16}); }

TEST(Convolution, UnfoldsAndFoldsBack) {
  const auto build = [](Builder& g) {
    const int dimensions = small(g, 1, 2);
    Windows w(g, dimensions);
    w.taps[dimensions] = w.image[dimensions] = small(g, 1, 5);
    w.image[dimensions + 1] = small(g, 1, 3);
    ggml_tensor* filters = g.tensor(GGML_TYPE_F16, w.taps);
    ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, w.image);
    const auto unfold = [&](ggml_type type) {
      return g.output(w.slide([&](auto... p) { return ggml_im2col(g, filters, image, p..., dimensions == 2, type); }));
    };
    unfold(GGML_TYPE_F16);
    ggml_tensor* columns = unfold(GGML_TYPE_F32);
    ggml_tensor* shape_only = g.tensor(GGML_TYPE_F32, w.taps);
    return w.slide(
        [&](auto... p) { return ggml_im2col_back(g, columns, shape_only, image->ne, p..., dimensions == 2); });
  };
  EXPECT_TRUE(always_matches_cpu(30, build, exactly));
}

TEST(Convolution, UnfoldsLongAudio) {
  const auto build = [](Builder& g) {
    return ggml_im2col(g, g.tensor(GGML_TYPE_F16, {3, 2}), g.tensor(GGML_TYPE_F32, {176000, 2}), 1, 0, 1, 0, 1, 0,
                       false, GGML_TYPE_F16);
  };
  EXPECT_TRUE(matches_cpu(build, exactly));
}

TEST(Convolution, InTwoDimensions) {
  const auto build = [](Builder& g) {
    const Windows w(g, 2);
    const int channels = small(g, 1, 9);
    ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, {w.image[0], w.image[1], channels, small(g, 1, 3)});
    ggml_tensor* filters = whole_numbers(g, filter_type(g), {w.taps[0], w.taps[1], channels, small(g, 1, 70)});
    g.output(w.slide(ggml_conv_2d_direct, static_cast<ggml_context*>(g), filters, image));
    const auto depthwise = [&](std::array<int, 4> filter_order, std::array<int, 4> image_order) {
      ggml_tensor* each =
          g.permuted(GGML_TYPE_F32, {w.taps[0], w.taps[1], 1, channels + 1}, filter_order, integers(-8, 8));
      return g.output(w.slide(
          ggml_conv_2d_dw_direct, static_cast<ggml_context*>(g), each,
          g.permuted(GGML_TYPE_F32, {w.image[0] + 1, w.image[1] + 1, channels + 1, 2}, image_order, integers(-8, 8))));
    };
    depthwise({0, 1, 2, 3}, {0, 1, 2, 3});
    return depthwise({3, 2, 0, 1}, {2, 0, 1, 3});
  };
  EXPECT_TRUE(always_matches_cpu(20, build, exactly));
}

TEST(Convolution, InThreeDimensions) {
  const auto build = [](Builder& g) {
    Windows w(g, 3);
    const int channels = small(g, 1, 4);
    const int images = small(g, 1, 2);
    const int count = small(g, 1, 20);
    w.taps[3] = channels * count;
    w.image[3] = channels * images;
    ggml_tensor* filters = whole_numbers(g, filter_type(g), w.taps);
    ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, w.image);
    const auto [s, p, d] = std::tie(w.stride, w.padding, w.dilation);
    g.output(ggml_im2col_3d(g, filters, image, channels, s[0], s[1], s[2], p[0], p[1], p[2], d[0], d[1], d[2],
                            filters->type));
    return ggml_conv_3d_direct(g, filters, image, s[0], s[1], s[2], p[0], p[1], p[2], d[0], d[1], d[2], channels,
                               images, count);
  };
  EXPECT_TRUE(always_matches_cpu(12, build, exactly));
}

TEST(Convolution, Transposed) {
  const auto build = [](Builder& g) {
    const Windows w(g, 2);
    const int from = small(g, 1, 9);
    const int to = small(g, 1, 40);
    ggml_tensor* filters = whole_numbers(g, filter_type(g), {small(g, 1, 17), to, from});
    g.output(
        ggml_conv_transpose_1d(g, filters, whole_numbers(g, GGML_TYPE_F32, {w.image[0], from}), small(g, 1, 8), 0, 1));
    filters = whole_numbers(g, GGML_TYPE_F16, {w.taps[0], w.taps[1], to, from});
    return ggml_conv_transpose_2d_p0(g, filters, whole_numbers(g, GGML_TYPE_F32, {w.image[0], w.image[1], from}),
                                     w.stride[0]);
  };
  EXPECT_TRUE(always_matches_cpu(15, build, exactly));
}

// Enough channels for the matrix units, where a device has them.
TEST(Convolution, WithManyChannels) {
  const auto build = [](Builder& g) {
    const Windows w(g, 2);
    const int from = small(g, 33, 70);
    const int to = small(g, 1, 150);
    ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, {w.image[0], w.image[1], from});
    ggml_tensor* filters = whole_numbers(g, GGML_TYPE_F16, {w.taps[0], w.taps[1], from, to});
    g.output(w.slide(ggml_conv_2d_direct, static_cast<ggml_context*>(g), filters, image));
    filters = whole_numbers(g, GGML_TYPE_F16, {w.taps[0] + 2, w.taps[1], to, from});
    return ggml_conv_transpose_2d_p0(g, filters, image, w.stride[0]);
  };
  EXPECT_TRUE(always_matches_cpu(8, build, exactly));
}

TEST(Convolution, WithManyChannelsAndPatches) {
  const auto build = [](Builder& g) {
    return ggml_conv_3d_direct(g, whole_numbers(g, GGML_TYPE_F16, {3, 2, 2, 9 * 130}),
                               whole_numbers(g, GGML_TYPE_F32, {35, 26, 5, 9 * 2}), 1, 1, 1, 1, 0, 1, 1, 1, 1, 9, 2,
                               130);
  };
  EXPECT_TRUE(matches_cpu(build, exactly));
}

TEST(Convolution, WithManyChannelsOutsideFp16) {
  for (const float value : {0x1p40f, 0x1p-40f}) {
    const auto build = [&](Builder& g) {
      return ggml_conv_2d_direct(g, g.tensor(GGML_TYPE_F16, {2, 2, 32}, constant(2)),
                                 g.tensor(GGML_TYPE_F32, {2, 2, 32}, constant(value)), 1, 1, 0, 0, 1, 1);
    };
    EXPECT_EQ(result_of(build), Values{256 * value});
  }
}

TEST(Convolution, SumsPassFp16) {
  const auto build = [](Builder& g) {
    return ggml_conv_2d_direct(g, g.tensor(GGML_TYPE_F16, {2, 2, 8}, constant(2)),
                               g.tensor(GGML_TYPE_F32, {2, 2, 8}, constant(1e5)), 1, 1, 0, 0, 1, 1);
  };
  EXPECT_EQ(result_of(build), Values{64e5});
}

TEST(Resampling, PoolsAndTheirGradients) {
  for (const ggml_op_pool kind : {GGML_OP_POOL_MAX, GGML_OP_POOL_AVG}) {
    EXPECT_TRUE(always_matches_cpu(15, [&](Builder& g) {
      const Windows w(g, 2);
      const int taps[] = {static_cast<int>(w.taps[0]), static_cast<int>(w.taps[1])};
      const int padding[] = {std::min(w.padding[0], taps[0] / 2), std::min(w.padding[1], taps[1] / 2)};
      const auto pool = [&](const auto& op, auto*... inputs) {
        return g.output(op(g, inputs..., kind, taps[0], taps[1], w.stride[0], w.stride[1], padding[0], padding[1]));
      };
      ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, {w.image[0], w.image[1], 3, 2});
      pool(ggml_pool_2d_back, g.tensor(GGML_TYPE_F32, shape_of(pool(ggml_pool_2d, image))), image);
      return ggml_pool_1d(g, image, kind, taps[0], w.stride[0], padding[0]);
    }));
  }
}

TEST(Resampling, PoolsWideWindows) {
  for (const ggml_op_pool kind : {GGML_OP_POOL_MAX, GGML_OP_POOL_AVG}) {
    EXPECT_TRUE(always_matches_cpu(6, [&](Builder& g) {
      const int taps = small(g, 32, 300), stride = small(g, 1, 200), padding = small(g, 0, 9);
      ggml_tensor* image = whole_numbers(g, GGML_TYPE_F32, {taps + small(g, 0, 500), 5, 2});
      g.output(ggml_pool_1d(g, image, kind, taps, stride, padding));
      return ggml_pool_2d(g, image, kind, taps, 3, stride, 2, static_cast<float>(padding), 1);
    }));
  }
}

TEST(Resampling, InterpolatesUpAndDown) {
  constexpr uint32_t bilinear = GGML_SCALE_MODE_BILINEAR;
  constexpr uint32_t bicubic = GGML_SCALE_MODE_BICUBIC;
  for (const uint32_t mode :
       {uint32_t{GGML_SCALE_MODE_NEAREST}, bilinear, bicubic, bilinear | GGML_SCALE_FLAG_ANTIALIAS,
        bilinear | GGML_SCALE_FLAG_ALIGN_CORNERS, bicubic | GGML_SCALE_FLAG_ALIGN_CORNERS}) {
    EXPECT_TRUE(always_matches_cpu(15, [&](Builder& g) {
      const Shape to = g.random.shape({40, 40, 4, 3});
      ggml_tensor* image = g.any_layout(GGML_TYPE_F32, g.random.shape({40, 40, 4, 3}), {}, false);
      return ggml_interpolate(g, image, to[0], to[1], to[2], to[3], mode);
    }));
  }
}

}  // namespace
}  // namespace sickle::test
