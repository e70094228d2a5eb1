# Real SYCL programs run over the adapter and a stand-in driver, whichever targets the rest of the build has.

# Out of order on purpose: an image is known by its place in this list.
set(architectures sm_89 sm_90a sm_80)

sickle_add_cuda_adapter(matching_adapter "${architectures}")
sickle_add_cuda_adapter(misordered_adapter "sm_80;sm_89;sm_90a")
sickle_add_cuda_adapter(imageless_adapter "")

add_library(stand_in_driver SHARED stand_in_driver.cpp)
target_include_directories(stand_in_driver SYSTEM PRIVATE "${SICKLE_CUDA_INCLUDE}")
target_compile_options(stand_in_driver PRIVATE -O0)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

# The kernels get the project's own device flags, but for the targets.
list(JOIN architectures ",nvidia_gpu_" triples)
set(device_flags -fsycl "-fsycl-targets=spir64,nvidia_gpu_${triples}" ${SICKLE_KERNEL_FLAGS}
                 -fno-sycl-instrument-device-code "--cuda-path=${SICKLE_CUDA_PATH}")
set_source_files_properties(adapter_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(cuda_adapter_test adapter_test.cpp)
# File by file, as the core's are: the order in which a kernel's images are offered depends on that.
foreach(file kernels repeated_kernel)
  add_library(adapter_${file} OBJECT ${file}.cpp)
  target_compile_options(adapter_${file} PRIVATE ${device_flags})
  sickle_add_device_code(cuda_adapter_test adapter_${file} ${device_flags})
endforeach()
target_include_directories(cuda_adapter_test SYSTEM PRIVATE "${SICKLE_CUDA_INCLUDE}" "${SICKLE_TOOLCHAIN}/include")
target_compile_definitions(cuda_adapter_test PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
target_link_directories(cuda_adapter_test PRIVATE "${SICKLE_TOOLCHAIN}/lib")
target_link_libraries(cuda_adapter_test PRIVATE sycl GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

# These take the names of real libraries, so each has its own folder, and the tests open them by path.
foreach(library matching_adapter misordered_adapter imageless_adapter stand_in_driver)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${library}")
  string(TOUPPER ${library} macro)
  target_compile_definitions(cuda_adapter_test PRIVATE ${macro}="$<TARGET_FILE:${library}>")
  add_dependencies(cuda_adapter_test ${library})
endforeach()

# The loader reaches the adapter in one way when it is alone, and in another when it has company.
add_test(NAME cuda_adapter.alone COMMAND cuda_adapter_test --gtest_filter=-BesideOpenCl.*)
add_test(NAME cuda_adapter.beside_opencl COMMAND cuda_adapter_test --gtest_filter=-Alone.*:Discovery.*)
set_tests_properties(cuda_adapter.alone PROPERTIES ENVIRONMENT "ONEAPI_DEVICE_SELECTOR=cuda:*")
set_tests_properties(cuda_adapter.beside_opencl PROPERTIES ENVIRONMENT
  "ONEAPI_DEVICE_SELECTOR=cuda:*\\;opencl:cpu;OCL_ICD_VENDORS=${SICKLE_TOOLCHAIN}/lib/intel-ocl-cpu/libintelocl.so")
