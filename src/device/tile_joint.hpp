// The tile primitive on SYCL's joint_matrix, which is how Intel's matrix units are reached. Its layout in registers is
// not ours to know, so A goes in and the products come out through a small buffer in local memory.
#pragma once

#include <sycl/ext/oneapi/work_group_static.hpp>

#include "device/joint_buffer.hpp"
#include "device/tile_layout.hpp"

#if SICKLE_JOINT_MATRIX

namespace sickle {

namespace matrix = sycl::ext::oneapi::experimental::matrix;

class JointTiles : public SynchronousTiles {
 public:
  template <Operand operand, Lines lines, int columns, int parts>
  SICKLE_INLINE static void start(const Item& item, TileSums<columns>& sums, Pack<TileRows, parts>& a,
                                  const std::byte* b) {
    using Element = std::conditional_t<operand == Operand::f16, sycl::half, sycl::ext::oneapi::bfloat16>;
#pragma unroll
    for (int part = 0; part < parts; part += panel_parts, b += square_panel_bytes) {
      if constexpr (lines == Lines::are_rows)
        multiply<Element>(item, sums, &a[part], b);
      else
        multiply_transposed<Element>(item, sums, &a[part], b);
    }
  }

 private:
  // The units multiply 8 x 8 on Alchemist, 8 x 16 on Xe2 and Ponte Vecchio, and 16 x 16 on NVIDIA.
  static constexpr int height = SICKLE_SM ? 16 : 8, width = std::min(sub_group_size, 16);
  static constexpr int rows = sub_group_size / 2, panel_parts = Panel::width / tile_depth;
  static_assert(height * width * sizeof(float) == sub_group_size * JointBuffer::bytes_per_item);

  template <class T, int tall>
  using Left = matrix::joint_matrix<sycl::sub_group, T, matrix::use::a, tall, tile_depth, matrix::layout::row_major>;
  template <class T>
  using Right = matrix::joint_matrix<sycl::sub_group, T, matrix::use::b, tile_depth, width, matrix::layout::row_major>;
  template <int tall>
  using Product = matrix::joint_matrix<sycl::sub_group, float, matrix::use::accumulator, tall, width>;

  template <class T, int columns>
  SICKLE_INLINE static void multiply(const Item& item, TileSums<columns>& sums, const TileRows* a, const std::byte* b) {
    float* buffer = own_buffer();
    const int first_row = item.lane() / quad * 2;
    Left<T, rows> a_parts[panel_parts];
#pragma unroll
    for (int part = 0; part < panel_parts; ++part) {
      item.sub_group_barrier();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store(buffer + (first_row + i % 2) * (tile_depth / 2) + i / 2 * quad + item.lane() % quad, a[part][i]);
      item.sub_group_barrier();
      read<T>(a_parts[part], buffer, tile_depth);
    }
#pragma unroll
    for (int first = 0; first < columns; first += width) {
      const std::byte* panel = b + first / Panel::width * square_panel_bytes;
      multiply_into<rows>(item, buffer, [&](Product<rows>& product, int part) SICKLE_INLINE_LAMBDA {
        Right<T> b_part;
        read<T>(b_part, panel + Panel::offset(part * tile_depth, first % Panel::width / 8), tile_depth);
        matrix::joint_matrix_mad(lanes(), product, a_parts[part], b_part, product);
      });
#pragma unroll
      for (int i = 0; i < width / 2; ++i)
        sums.at(i % 2, first / quad + i / 2) += buffer[(first_row + i % 2) * width + sums.column(item, i / 2)];
    }
  }

  // Intel's compiler gathers a column-major operand value by value, so this multiplies B's transpose by A's.
  // Where a sub-group has fewer rows than the units are wide, the other products are dropped.
  template <class T, int columns>
  SICKLE_INLINE static void multiply_transposed(const Item& item, TileSums<columns>& sums, const TileRows* a,
                                                const std::byte* b) {
    float* buffer = own_buffer();
    const int pair = item.lane() / quad;
    Right<T> a_parts[panel_parts];
#pragma unroll
    for (int part = 0; part < panel_parts; ++part) {
      item.sub_group_barrier();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int k = i / 2 * 8 + item.lane() % quad * 2 + i % 2;
        store(buffer + k * (width / 2) + pair, pick_bytes(a[part][i & 2], a[part][i | 1], i % 2 ? 0x7632 : 0x5410));
      }
      item.sub_group_barrier();
      read<T>(a_parts[part], buffer, width);
    }
#pragma unroll
    for (int first = 0; first < columns; first += height) {
      multiply_into<height>(item, buffer, [&](Product<height>& product, int part) SICKLE_INLINE_LAMBDA {
        Left<T, height> b_part;
        read<T>(b_part, b + Panel::offset(first, 2 * part), tile_depth);
        matrix::joint_matrix_mad(lanes(), product, b_part, a_parts[part], product);
      });
#pragma unroll
      for (int i = 0; i < height / quad; ++i) {
        const auto sides = load<Pack<float, 2>>(buffer + sums.column(item, i) * width + 2 * pair);
        sums.at(0, first / quad + i) += sides[0];
        sums.at(1, first / quad + i) += sides[1];
      }
    }
  }

  // Leaves in the buffer what add(product, part) sums over a panel's depth.
  template <int tall, class Add>
  SICKLE_INLINE static void multiply_into(const Item& item, float* buffer, const Add& add) {
    Product<tall> product;
    matrix::joint_matrix_fill(lanes(), product, 0.F);
#pragma unroll
    for (int part = 0; part < panel_parts; ++part) add(product, part);
    item.sub_group_barrier();
    matrix::joint_matrix_store(lanes(), product, as_local<float>(buffer), width, matrix::layout::row_major);
    item.sub_group_barrier();
  }

  template <class T, class Matrix>
  SICKLE_INLINE static void read(Matrix& to, const void* from, int stride) {
    matrix::joint_matrix_load(lanes(), to, as_local<T>(from), stride);
  }

  SICKLE_INLINE static sycl::sub_group lanes() { return sycl::ext::oneapi::this_work_item::get_sub_group(); }

  template <class T>
  SICKLE_INLINE static sycl::decorated_local_ptr<T> as_local(const void* pointer) {
    return sycl::decorated_local_ptr<T>((__attribute__((opencl_local)) T*)pointer);
  }

  SICKLE_INLINE static float* own_buffer() {
    struct alignas(Panel::line_bytes) Buffer {
      float values[JointBuffer::bytes / sizeof(float)];
    };
    static sycl::ext::oneapi::experimental::work_group_static<Buffer> buffer;
    // Intel's block loads need an address that the compiler knows all lanes to share.
    return (&buffer)->values + lanes().get_group_linear_id() * height * width;
  }
};

}  // namespace sickle

#endif
