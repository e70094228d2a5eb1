// The releases of ggml whose backend interface Sickle knows, and what sets them apart.
#pragma once

#include <ggml-backend.h>
#include <ggml.h>

namespace sickle::plugin {

constexpr int series_of(int major, int minor) { return 100 * major + minor; }
constexpr bool is_between(int first, int last) { return first <= SICKLE_GGML_SERIES && SICKLE_GGML_SERIES <= last; }

#ifndef SICKLE_GGML_SOURCE
static_assert(is_between(series_of(0, 9), series_of(0, 24)) || is_between(series_of(0, 27), series_of(0, 27)) ||
                  is_between(series_of(1, 0), series_of(1, 1)),
              "Sickle does not know ggml " SICKLE_GGML_RELEASE
              ": `sickle exec --source` builds for it from the host's source tree");
#endif

// A source build between two releases has the number of the earlier one. So each change to the private tables is
// recognized by the public name that came with it.
#define SICKLE_COMPILES(...)                                                                           \
  []<class Tensor, class Flags>(Tensor*, Flags) { return requires(Tensor* tensor) { __VA_ARGS__; }; }( \
      static_cast<ggml_tensor*>(nullptr), GGML_TENSOR_FLAG_INPUT)

constexpr bool has_compute_flag = SICKLE_COMPILES(Flags::GGML_TENSOR_FLAG_COMPUTE);
constexpr bool has_row_transfers = SICKLE_COMPILES(ggml_backend_tensor_set_2d(tensor, nullptr, 0, 0, 0, 0, 0));
constexpr bool has_list_allocation = SICKLE_COMPILES(ggml_backend_buft_alloc_buffer_n(nullptr, &tensor, 1));
constexpr bool has_list_size = SICKLE_COMPILES(ggml_backend_buft_get_alloc_size_n(nullptr, &tensor, 1));
constexpr bool has_list_transfers = SICKLE_COMPILES(ggml_backend_tensor_copy_n(&tensor, &tensor, 1));
#undef SICKLE_COMPILES

constexpr bool has_graph_uid = SICKLE_GGML_SERIES >= series_of(0, 10);
#ifndef SICKLE_GGML_SOURCE
constexpr int api_version = has_list_allocation ? 3 : 2;
#endif

}  // namespace sickle::plugin
