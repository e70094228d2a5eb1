// A convolution as its kernels see it. One and two dimensions are special cases of three.
#pragma once

#include "kernels/runs.hpp"
#include "kernels/window.hpp"

namespace sickle {

// Floats by place and by two more indices: channel and image, or for filters the input and the output channel.
struct Volume {
  std::byte* data;
  int64_t x, y, z, channel, outer;  // strides
  Type type;

  // ggml leaves out the spatial dimensions that an op lacks, and with three of them joins the last two indices.
  static Volume of(const Tensor& tensor, int dimensions, int64_t channels) {
    const Extents& s = tensor.strides;
    if (dimensions == 1) return {tensor.data, s[0], 0, 0, s[1], s[2], tensor.type};
    if (dimensions == 2) return {tensor.data, s[0], s[1], 0, s[2], s[3], tensor.type};
    return {tensor.data, s[0], s[1], s[2], s[3], s[3] * channels, tensor.type};
  }

  [[nodiscard]] int64_t offset(int64_t at_x, int64_t at_y, int64_t at_z, int64_t at_channel, int64_t at_outer) const {
    return at_x * x + at_y * y + at_z * z + at_channel * channel + at_outer * outer;
  }

  [[nodiscard]] float read(int64_t offset) const { return load_float(data + offset, type); }
};

// Every placement of a window over a batch of images. A patch is what one placement covers, in all channels.
struct Patches {
  WindowAxis x, y, z;
  int64_t channels, images;

  [[nodiscard]] Extents taps() const { return {x.taps, y.taps, z.taps, channels}; }
  [[nodiscard]] Extents placements() const { return {x.positions, y.positions, z.positions, images}; }
  [[nodiscard]] int64_t size() const { return x.taps * y.taps * z.taps * channels; }
  [[nodiscard]] int64_t count() const { return x.positions * y.positions * z.positions * images; }
  [[nodiscard]] bool fit_int() const { return x.fits_int() && y.fits_int() && z.fits_int(); }

  struct Sample {
    int64_t offset;
    bool exists;  // or else it is padding
  };

  [[nodiscard]] SICKLE_INLINE Sample sample(const Volume& image, const Coordinates& place,
                                            const Coordinates& tap) const {
    const int at_x = x.sample(place.i0, tap.i0);
    const int at_y = y.sample(place.i1, tap.i1);
    const int at_z = z.sample(place.i2, tap.i2);
    return {image.offset(at_x, at_y, at_z, tap.i3, place.i3), x.has(at_x) && y.has(at_y) && z.has(at_z)};
  }

  [[nodiscard]] SICKLE_INLINE float read(const Volume& image, const Coordinates& place, const Coordinates& tap) const {
    const auto [offset, exists] = sample(image, place, tap);
    return exists ? image.read(offset) : 0;
  }
};

// A transposed convolution of stride s is s ordinary ones along each axis, whose taps and outputs interleave.
struct Phases {
  int64_t count = 1;
  int64_t taps = INT64_MAX, outputs = INT64_MAX;  // of all phases together
};

struct Phase {
  int64_t x, y;
};

struct Convolution {
  Patches patches;
  Volume image, filters, output;
  int64_t filter_count;
  Phases x_phases, y_phases;

  // The later phases may lack the last tap.
  [[nodiscard]] SICKLE_INLINE bool has_tap(const Coordinates& tap, const Phase& phase) const {
    return tap.i3 < patches.channels && tap.i0 * x_phases.count + phase.x < x_phases.taps &&
           tap.i1 * y_phases.count + phase.y < y_phases.taps;
  }

  // Zero for a tap or a filter that does not exist.
  [[nodiscard]] SICKLE_INLINE float weight(const Coordinates& tap, const Phase& phase, int64_t filter) const {
    if (!has_tap(tap, phase) || filter >= filter_count) return 0;
    return filters.read(
        filters.offset(tap.i0 * x_phases.count + phase.x, tap.i1 * y_phases.count + phase.y, tap.i2, tap.i3, filter));
  }

  // Where the first filter's result for a placement goes, or null if it has none.
  [[nodiscard]] SICKLE_INLINE std::byte* result(const Coordinates& place, const Phase& phase) const {
    const int64_t x = place.i0 * x_phases.count + phase.x;
    const int64_t y = place.i1 * y_phases.count + phase.y;
    if (place.i3 >= patches.images || x >= x_phases.outputs || y >= y_phases.outputs) return nullptr;
    return output.data + output.offset(x, y, place.i2, 0, place.i3);
  }
};

// For F16 filters. False if the device, the sizes or the layout of `image`, which is c.image, do not suit it.
bool convolve_on_matrix_units(Plan& plan, const Convolution& c, const Tensor& image);

void convolve_in_floats(Plan& plan, const Convolution& c);

}  // namespace sickle
