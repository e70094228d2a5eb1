#include "kernels.hpp"

#include <sycl/ext/oneapi/experimental/enqueue_functions.hpp>
#include <sycl/group_barrier.hpp>

namespace sx = sycl::ext::oneapi::experimental;

namespace {

struct Plain;
struct OverlapsPredecessor;

template <class Name>
struct AppendKernel {
#ifdef __NVPTX__
  [[intel::max_work_group_size(1, 1, 512), intel::min_work_groups_per_cu(2)]]
#endif
  [[sycl::reqd_sub_group_size(32)]] void operator()(sycl::nd_item<1> item) const {
    local[item.get_local_id(0)] = 1;
    sycl::group_barrier(item.get_group());
    if (item.get_global_id(0) == 0 && local[1]) append();
  }

  sycl::local_accessor<char> local;
  Append append;
};

}  // namespace

void append_digit(sycl::queue& queue, int* value, int digit, Kind kind, Shape shape) {
  Append append{};
  append.value = value;
  append.digits.back() = digit;
  const sycl::nd_range<1> range(shape.groups * shape.group_size, shape.group_size);
  sx::submit(queue, [&](sycl::handler& handler) {
    const sycl::local_accessor<char> local(shape.local_bytes, handler);
    if (kind == Kind::overlapping)
      sx::nd_launch(handler, range, AppendKernel<OverlapsPredecessor>{local, append});
    else
      sx::nd_launch(handler, range, AppendKernel<Plain>{local, append});
  });
}
