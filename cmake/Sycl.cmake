# Turns SICKLE_TARGETS into the interface library sickle_sycl, which carries the compiler's flags.
set(SICKLE_TARGETS spir64 CACHE STRING "Device targets: spir64 and NVIDIA architectures such as sm_80 or sm_90a")

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH SICKLE_TOOLCHAIN)
set(SICKLE_CUDA_INCLUDE "${SICKLE_TOOLCHAIN}/targets/x86_64-linux/include")

set(SICKLE_CUDA_ARCHITECTURES ${SICKLE_TARGETS})
list(FILTER SICKLE_CUDA_ARCHITECTURES INCLUDE REGEX "^sm_")
list(TRANSFORM SICKLE_TARGETS REPLACE "^sm_" "nvidia_gpu_sm_" OUTPUT_VARIABLE triples)
list(JOIN triples "," triples)

# Without relocatable device code each file's kernels are finished when it is compiled, so that the
# compiler cache covers them. An image per kernel lets a driver compile only those that run.
set(flags -fsycl -fsycl-targets=${triples} -fno-sycl-rdc -fsycl-device-code-split=per_kernel
          -fno-sycl-id-queries-fit-in-int -fno-sycl-instrument-device-code)

if(SICKLE_CUDA_ARCHITECTURES)
  # The compiler wants NVIDIA's own folder layout, which conda-forge's packages do not keep.
  set(cuda "${PROJECT_BINARY_DIR}/cuda")
  file(MAKE_DIRECTORY "${cuda}")
  file(CREATE_LINK "${SICKLE_TOOLCHAIN}/bin" "${cuda}/bin" SYMBOLIC)
  file(CREATE_LINK "${SICKLE_TOOLCHAIN}/nvvm" "${cuda}/nvvm" SYMBOLIC)
  file(CREATE_LINK "${SICKLE_CUDA_INCLUDE}" "${cuda}/include" SYMBOLIC)
  list(APPEND flags "--cuda-path=${cuda}")
endif()

add_library(sickle_sycl INTERFACE)
target_compile_options(sickle_sycl INTERFACE ${flags})
target_link_options(sickle_sycl INTERFACE ${flags})
