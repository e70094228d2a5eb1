// The tests' one kernel, launched as Sickle launches its own.
#pragma once

#include <sycl/ext/oneapi/experimental/enqueue_functions.hpp>
#include <sycl/group_barrier.hpp>

#include "kernels.hpp"

struct Plain;
struct OverlapsPredecessor;

template <class Name>
struct AppendKernel {  // NOLINT(misc-use-internal-linkage): said of the function that the compiler generates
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

template <class Name>
void launch(sycl::queue& queue, const Append& append, Shape shape) {
  namespace sx = sycl::ext::oneapi::experimental;
  sx::submit(queue, [&](sycl::handler& handler) {
    sx::nd_launch(handler, sycl::nd_range<1>(shape.groups * shape.group_size, shape.group_size),
                  AppendKernel<Name>{{shape.local_bytes, handler}, append});
  });
}
