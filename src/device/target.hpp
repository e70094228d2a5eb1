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

#if defined(__SYCL_DEVICE_ONLY__) && defined(__AMDGCN__)
#define SICKLE_AMD 1
#else
#define SICKLE_AMD 0
#endif

// The width of Intel's matrix units, which only a build for the card knows. They need sub-groups as wide.
#ifndef __SYCL_DEVICE_ONLY__
#define SICKLE_XMX 0
#elif __SYCL_TARGET_INTEL_GPU_ACM_G10__ || __SYCL_TARGET_INTEL_GPU_ACM_G11__ || __SYCL_TARGET_INTEL_GPU_ACM_G12__
#define SICKLE_XMX 8
#elif __SYCL_TARGET_INTEL_GPU_BMG_G21__ || __SYCL_TARGET_INTEL_GPU_LNL_M__ || __SYCL_TARGET_INTEL_GPU_PVC__
#define SICKLE_XMX 16
#else
#define SICKLE_XMX 0
#endif

// The targets sm_80_joint and spir64_narrow try Intel's code on other devices.
#if SICKLE_XMX || (SICKLE_SM == 800 && defined(SICKLE_TARGET_SM_80_JOINT))
#define SICKLE_JOINT_MATRIX 1
#else
#define SICKLE_JOINT_MATRIX 0
#endif

#if SICKLE_SM || SICKLE_AMD
#define SICKLE_SUB_GROUP 32
#elif SICKLE_XMX
#define SICKLE_SUB_GROUP SICKLE_XMX
#elifdef SICKLE_TARGET_SPIR64_NARROW
#define SICKLE_SUB_GROUP 8
#else
#define SICKLE_SUB_GROUP 16
#endif

// Only SPIR-V can end up on a CPU.
#define SICKLE_GPU_ONLY (SICKLE_SM || SICKLE_AMD || SICKLE_XMX)

// Register arrays stay in registers only if every function that touches them is inlined.
#define SICKLE_INLINE inline __attribute__((always_inline))
#define SICKLE_INLINE_LAMBDA __attribute__((always_inline))

namespace sickle {

constexpr int sub_group_size = SICKLE_SUB_GROUP;

}  // namespace sickle
