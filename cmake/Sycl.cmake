# Turns SICKLE_TARGETS into the interface library sickle_sycl, which carries the compiler's flags.
set(SICKLE_TARGETS spir64 CACHE STRING "Device targets: docs/hardware.md lists them")

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH SICKLE_TOOLCHAIN)
set(SICKLE_CUDA_ROOT "" CACHE PATH "The environment that holds the packages of tools/cuda.yml")
set(SICKLE_CUDA_INCLUDE "${SICKLE_CUDA_ROOT}/targets/x86_64-linux/include")

# The compiler wants NVIDIA's own folder layout, which conda-forge's packages do not keep.
set(SICKLE_CUDA_PATH "${PROJECT_BINARY_DIR}/cuda")
file(MAKE_DIRECTORY "${SICKLE_CUDA_PATH}")
file(CREATE_LINK "${SICKLE_CUDA_ROOT}/bin" "${SICKLE_CUDA_PATH}/bin" SYMBOLIC)
file(CREATE_LINK "${SICKLE_CUDA_ROOT}/nvvm" "${SICKLE_CUDA_PATH}/nvvm" SYMBOLIC)
file(CREATE_LINK "${SICKLE_CUDA_INCLUDE}" "${SICKLE_CUDA_PATH}/include" SYMBOLIC)

file(STRINGS "${PROJECT_SOURCE_DIR}/tools/targets.txt" known_targets)
foreach(target IN LISTS SICKLE_TARGETS)
  if(NOT target IN_LIST known_targets)
    message(FATAL_ERROR "SICKLE_TARGETS takes ${known_targets}, not '${target}'")
  elseif(target MATCHES "^spir64")
    list(APPEND triples spir64)
    set(spirv ${target})
  elseif(target MATCHES "^sm_1..$")
    # The compiler has no name for these.
    list(APPEND triples nvptx64-nvidia-cuda)
    list(APPEND SICKLE_CUDA_ARCHITECTURES ${target})
    list(APPEND target_flags -Xsycl-target-backend=nvptx64-nvidia-cuda --cuda-gpu-arch=${target})
  elseif(target MATCHES "^(sm_[0-9]+a?)")
    list(APPEND triples nvidia_gpu_${CMAKE_MATCH_1})
    list(APPEND SICKLE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1})
  elseif(target MATCHES "^gfx")
    list(APPEND triples amd_gpu_${target})
    list(APPEND amd_architectures ${target})
  else()
    list(APPEND triples intel_gpu_${target})
    list(APPEND intel_architectures ${target})
  endif()
  if(target MATCHES "_(narrow|joint)$")
    string(TOUPPER ${target} name)
    list(APPEND target_flags -DSICKLE_TARGET_${name})
  endif()
endforeach()
if(triples MATCHES "nvptx64" AND SICKLE_CUDA_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "sm_100 or sm_120 must be the only NVIDIA target: the compiler cannot tell it from the others")
endif()
if(amd_architectures MATCHES ";")
  message(FATAL_ERROR "SICKLE_TARGETS takes one AMD target: the HIP adapter gives every card the first")
endif()
list(JOIN triples "," triples)

# Without relocatable device code each file's kernels can be finished on their own.
# An image per kernel lets a driver compile only those that run.
set(SICKLE_KERNEL_FLAGS -fno-sycl-rdc -fsycl-device-code-split=per_kernel -fno-sycl-id-queries-fit-in-int)
set(flags -fsycl -fsycl-targets=${triples} ${SICKLE_KERNEL_FLAGS} ${target_flags})
if(spirv OR intel_architectures)
  list(APPEND flags -fno-sycl-instrument-device-code)
endif()

foreach(architecture IN LISTS intel_architectures)
  # With that flag the compiler would finish Intel's code early, and then fail to link it.
  list(REMOVE_ITEM flags -fno-sycl-rdc)
  find_program(SICKLE_OCLOC ocloc PATHS ENV PATH NO_DEFAULT_PATH NO_CACHE REQUIRED)
  # The tiled kernels need the larger register file, which on Alchemist the compiler does not choose by itself.
  if(architecture MATCHES "^acm")
    set(registers -ze-opt-large-register-file)
  else()
    set(registers -ze-intel-enable-auto-large-GRF-mode)
  endif()
  # ccache would take a leading -options for -o.
  list(APPEND flags -Xsycl-target-backend=intel_gpu_${architecture}
       "-q -options '${registers} -ze-opt-greater-than-4GB-buffer-required'")
endforeach()

if(amd_architectures)
  find_path(SICKLE_ROCM_DEVICE_LIBS ocml.bc HINTS "${SICKLE_TOOLCHAIN}/lib/amdgcn/bitcode" REQUIRED)
  # Some loops that NVIDIA's target unrolls as asked, AMD's does not.
  list(APPEND flags "--rocm-device-lib-path=${SICKLE_ROCM_DEVICE_LIBS}" -Wno-pass-failed)
  # The compiler's own pipeline for linking puts some variables in an address space that AMD's cards do not have.
  list(APPEND device_link_flags -Xoffload-linker "--lto-newpm-passes=default<O3>")
endif()

if(SICKLE_CUDA_ARCHITECTURES)
  list(APPEND flags "--cuda-path=${SICKLE_CUDA_PATH}")
  # No launch has a global offset, so kernels need no twin that takes one.
  list(APPEND device_link_flags -mllvm -enable-global-offset=false)
endif()

add_library(sickle_sycl INTERFACE)
# As one group, or CMake would drop the options that two targets have in common.
list(JOIN flags [[" "]] group)
target_compile_options(sickle_sycl INTERFACE "SHELL:\"${group}\"")
target_link_options(sickle_sycl INTERFACE "SHELL:\"${group}\"")
# The compiler spins while it waits for a kernel's code, which costs as much as the work if it has only one at a time.
# It complains of more jobs than cores.
cmake_host_system_information(RESULT link_jobs QUERY NUMBER_OF_LOGICAL_CORES)
if(link_jobs GREATER 4)
  set(link_jobs 4)
endif()
set(SICKLE_DEVICE_LINK_FLAGS ${flags} ${device_link_flags} -fsycl-max-parallel-link-jobs=${link_jobs})

# Adds the object library `name`, of one file, to a target, with the machine code that the remaining flags ask for.
function(sickle_add_device_code target name)
  add_custom_command(
    OUTPUT ${name}.device.o
    COMMAND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_link.sh" ${name}.device.o $<TARGET_OBJECTS:${name}>
            "${CMAKE_CXX_COMPILER}" ${ARGN} -O3 -fPIC -fp-model=precise -fsycl-link
    DEPENDS $<TARGET_OBJECTS:${name}>
    COMMENT "Generating device code for ${name}"
    VERBATIM DEPENDS_EXPLICIT_ONLY)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${name}> ${name}.device.o)
endfunction()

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
    sickle_add_device_code(${library} ${name} ${SICKLE_DEVICE_LINK_FLAGS})
  endforeach()
  target_link_libraries(${library} PRIVATE sycl)
  target_link_directories(${library} PRIVATE "${SICKLE_TOOLCHAIN}/lib")
endfunction()
