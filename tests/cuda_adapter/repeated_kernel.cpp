// A kernel that two files use has two images for each target, which moves its others' places in the run-time's offer.
#include "append_kernel.hpp"

template void launch<OverlapsPredecessor>(sycl::queue&, const Append&, Shape);
