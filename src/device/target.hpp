// What the compiler is generating code for. Host code sees the portable values: it plans from DeviceCaps.
#pragma once

#if defined(__SYCL_DEVICE_ONLY__) && defined(__NVPTX__)
#define SICKLE_SM __SYCL_CUDA_ARCH__
#else
#define SICKLE_SM 0
#endif

#if SICKLE_SM == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define SICKLE_WGMMA 1
#else
#define SICKLE_WGMMA 0
#endif

// Register arrays stay in registers only if every function that touches them is inlined.
#define SICKLE_INLINE inline __attribute__((always_inline))
#define SICKLE_INLINE_LAMBDA __attribute__((always_inline))

namespace sickle {

constexpr int sub_group_size = SICKLE_SM ? 32 : 16;

}  // namespace sickle
