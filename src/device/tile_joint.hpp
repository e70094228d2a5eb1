// The tile primitive on SYCL's joint_matrix, which is how Intel's matrix units are reached. Its layout in registers is
// not ours to know, so A goes in and the products come out through a small buffer in local memory.
#pragma once

#include <sycl/ext/oneapi/work_group_static.hpp>

#include "device/caps.hpp"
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
    constexpr auto b_layout = lines == Lines::are_columns ? matrix::layout::col_major : matrix::layout::row_major;
    const sycl::sub_group lanes = sycl::ext::oneapi::this_work_item::get_sub_group();
    float* buffer = buffer_of(item);

    Matrix<Element, matrix::use::a, rows, tile_depth, matrix::layout::row_major> a_parts[parts];
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      put_rows(item, a[part], buffer);
      matrix::joint_matrix_load(lanes, a_parts[part], as_local<const Element>(buffer), tile_depth);
    }
#pragma unroll
    for (int first = 0; first < columns; first += width) {
      Matrix<float, matrix::use::accumulator, rows, width, matrix::layout::dynamic> product;
      matrix::joint_matrix_fill(lanes, product, 0.F);
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        Matrix<Element, matrix::use::b, tile_depth, width, b_layout> b_part;
        matrix::joint_matrix_load(lanes, b_part, as_local<const Element>(b + corner<lines>(part, first)), Panel::width);
        matrix::joint_matrix_mad(lanes, product, a_parts[part], b_part, product);
      }
      item.sub_group_barrier();
      matrix::joint_matrix_store(lanes, product, as_local<float>(buffer), width, matrix::layout::row_major);
      add_products(item, buffer, sums, first);
    }
  }

 private:
  static constexpr JointTile tile{sub_group_size};
  static constexpr int rows = tile.rows(), width = tile.columns();
  static_assert(width * sizeof(float) >= tile_depth * sizeof(uint16_t), "a row of A must fit where a row of sums does");

  template <class T, matrix::use use, int height, int length, matrix::layout layout>
  using Matrix = matrix::joint_matrix<sycl::sub_group, T, use, height, length, layout>;

  template <class T>
  SICKLE_INLINE static auto as_local(std::conditional_t<std::is_const_v<T>, const void, void>* pointer) {
    using Local = __attribute__((opencl_local)) T;
    return sycl::decorated_local_ptr<T>((Local*)pointer);
  }

  SICKLE_INLINE static float* buffer_of(const Item& item) {
    struct alignas(Panel::line_bytes) Buffer {
      float values[tile.buffer_bytes() / sizeof(float)];
    };
    static sycl::ext::oneapi::experimental::work_group_static<Buffer> buffer;
    return (&buffer)->values + item.sub_group() * rows * width;
  }

  template <Lines lines>
  static constexpr int corner(int part, int column) {
    return lines == Lines::are_columns ? part / 4 * square_panel_bytes + Panel::offset(column, part % 4 * 2)
                                       : column / Panel::width * square_panel_bytes +
                                             Panel::offset(part * tile_depth, column % Panel::width / 8);
  }

  SICKLE_INLINE static int row_of(const Item& item, int side) { return item.lane() / quad * 2 + side; }

  SICKLE_INLINE static void put_rows(const Item& item, const TileRows& a, float* buffer) {
    item.sub_group_barrier();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      store(buffer + row_of(item, i % 2) * (tile_depth / 2) + i / 2 * quad + item.lane() % quad, a[i]);
    item.sub_group_barrier();
  }

  template <int columns>
  SICKLE_INLINE static void add_products(const Item& item, const float* buffer, TileSums<columns>& sums, int first) {
    item.sub_group_barrier();
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int i = 0; i < width / quad; i += 2) {
        const auto two = load<Pack<float, 2>>(buffer + row_of(item, side) * width + sums.column(item, i));
        sums.at(side, first / quad + i) += two[0];
        sums.at(side, first / quad + i + 1) += two[1];
      }
    }
  }
};

}  // namespace sickle

#endif
