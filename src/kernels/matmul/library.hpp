// Large products through a library's GEMM, on devices whose capabilities name one.
#pragma once

#include "kernels/matmul/product.hpp"

namespace sickle {

bool prefers_library(const Product& product, const DeviceCaps& caps);

// For a product that prefers it. False if anything is fused with it: the nodes are then planned one by one.
bool plan_library_product(Plan& plan, const Product& product);

}  // namespace sickle
