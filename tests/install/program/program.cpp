#include <ggml-sycl.h>

#include <cstdio>

int main() {
  ggml_backend_t backend = ggml_backend_sycl_init(0);
  if (!backend) return 1;
  std::puts(ggml_backend_name(backend));
  ggml_backend_free(backend);
}
