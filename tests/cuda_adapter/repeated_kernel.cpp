// A kernel that two files use has two images for each target, and the run-time offers them all.
#include "append_kernel.hpp"

template void launch<OverlapsPredecessor>(sycl::queue&, const Append&, Shape);
