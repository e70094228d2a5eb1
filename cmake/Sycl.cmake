# Turns SICKLE_TARGETS into the interface library sickle_sycl, which carries the compiler's flags.
set(SICKLE_TARGETS spir64 CACHE STRING "Device targets: spir64 and NVIDIA architectures such as sm_80 or sm_90a")

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH SICKLE_TOOLCHAIN)
set(SICKLE_CUDA_INCLUDE "${SICKLE_TOOLCHAIN}/targets/x86_64-linux/include")

set(SICKLE_CUDA_ARCHITECTURES ${SICKLE_TARGETS})
list(FILTER SICKLE_CUDA_ARCHITECTURES INCLUDE REGEX "^sm_")
list(TRANSFORM SICKLE_TARGETS REPLACE "^sm_" "nvidia_gpu_sm_" OUTPUT_VARIABLE triples)
list(JOIN triples "," triples)

# Without relocatable device code each file's kernels can be finished on their own.
# An image per kernel lets a driver compile only those that run.
set(flags -fsycl -fsycl-targets=${triples} -fno-sycl-rdc -fsycl-device-code-split=per_kernel
          -fno-sycl-id-queries-fit-in-int)
if(spir64 IN_LIST SICKLE_TARGETS)
  list(APPEND flags -fno-sycl-instrument-device-code)
endif()

if(SICKLE_CUDA_ARCHITECTURES)
  # The compiler wants NVIDIA's own folder layout, which conda-forge's packages do not keep.
  set(cuda "${PROJECT_BINARY_DIR}/cuda")
  file(MAKE_DIRECTORY "${cuda}")
  file(CREATE_LINK "${SICKLE_TOOLCHAIN}/bin" "${cuda}/bin" SYMBOLIC)
  file(CREATE_LINK "${SICKLE_TOOLCHAIN}/nvvm" "${cuda}/nvvm" SYMBOLIC)
  file(CREATE_LINK "${SICKLE_CUDA_INCLUDE}" "${cuda}/include" SYMBOLIC)
  list(APPEND flags "--cuda-path=${cuda}")
  # No launch has a global offset, so kernels need no twin that takes one.
  set(device_link_flags -mllvm -enable-global-offset=false)
endif()

add_library(sickle_sycl INTERFACE)
target_compile_options(sickle_sycl INTERFACE ${flags})
target_link_options(sickle_sycl INTERFACE ${flags})
set(SICKLE_DEVICE_LINK_FLAGS ${flags} ${device_link_flags})

# Adds SYCL files to a library. Left to the library's link step, the machine code of all kernels would be
# generated again on one core whenever any file changed.
function(sickle_add_sycl_sources library)
  foreach(source ${ARGN})
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE name)
    string(MAKE_C_IDENTIFIER "${name}" name)
    add_library(${name} OBJECT "${source}")
    # The host's pass finds no use for functions that only kernels call.
    target_compile_options(${name} PRIVATE -fno-strict-aliasing -Wno-unneeded-internal-declaration)
    target_link_libraries(${name} PRIVATE sickle_sycl)
    add_custom_command(
      OUTPUT ${name}.device.o
      COMMAND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_link.sh" ${name}.device.o $<TARGET_OBJECTS:${name}>
              "${CMAKE_CXX_COMPILER}" ${SICKLE_DEVICE_LINK_FLAGS} -O3 -fPIC -fp-model=precise -fsycl-link
      DEPENDS $<TARGET_OBJECTS:${name}>
      COMMENT "Generating device code for ${name}"
      VERBATIM DEPENDS_EXPLICIT_ONLY)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${name}> ${name}.device.o)
  endforeach()
  target_link_libraries(${library} PRIVATE sycl)
  target_link_directories(${library} PRIVATE "${SICKLE_TOOLCHAIN}/lib")
endfunction()
