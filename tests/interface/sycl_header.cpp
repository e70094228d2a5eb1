// A program that knows only ggml's public headers, and calls the SYCL backend by name.
#include <ggml-cpp.h>
#include <ggml-sycl.h>

#include <array>
#include <cstdlib>
#include <print>
#include <string_view>

#define CHECK(condition) check(condition, #condition)

namespace {

void check(bool holds, const char* condition) {
  if (holds) return;
  std::println(stderr, "Failed: {}", condition);
  std::exit(EXIT_FAILURE);
}

void describes_its_devices() {
  CHECK(ggml_backend_sycl_get_device_count() > 0);
  CHECK(std::string_view(ggml_backend_reg_name(ggml_backend_sycl_reg())) == GGML_SYCL_NAME);
  ggml_backend_sycl_print_sycl_devices();

  std::array<int, GGML_SYCL_MAX_DEVICES> ids{};
  ggml_backend_sycl_get_gpu_list(ids.data(), ids.size());
  CHECK(ids.front() == 0 && ids.back() == -1);
  std::array<char, 256> description{};
  ggml_backend_sycl_get_device_description(0, description.data(), description.size());
  CHECK(description[0] != 0);
  size_t free = 0, total = 0;
  ggml_backend_sycl_get_device_memory(0, &free, &total);
  CHECK(free > 0 && free <= total);
  CHECK(ggml_backend_buft_is_host(ggml_backend_sycl_host_buffer_type()));
}

void computes_a_graph() {
  const ggml_backend_ptr backend(ggml_backend_sycl_init(0));
  CHECK(ggml_backend_is_sycl(backend.get()));
  const ggml_context_ptr context(ggml_init({.mem_size = 1 << 20, .no_alloc = true}));
  std::array values{1.F, -2.F, 3.F};
  ggml_tensor* input = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, values.size());
  ggml_tensor* squares = ggml_sqr(context.get(), input);
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, squares);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_sycl_buffer_type(0)));

  ggml_backend_tensor_set(input, values.data(), 0, sizeof values);
  CHECK(ggml_backend_graph_compute(backend.get(), graph) == GGML_STATUS_SUCCESS);
  ggml_backend_tensor_get(squares, values.data(), 0, sizeof values);
  CHECK((values == std::array{1.F, 4.F, 9.F}));
}

}  // namespace

int main() {
  describes_its_devices();
  computes_a_graph();
}
