if(NOT BUILD_TESTING)
  return()
endif()
find_package(GTest REQUIRED)

# Folders with a program of their own.
file(GLOB programs CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(program ${programs})
  cmake_path(GET program PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()

# The tests that reach Sickle as a host does: they load the plugin, and have ggml's CPU backend as their reference.
find_library(reference ggml-cpu PATHS "${GGML_ROOT}/lib" NO_DEFAULT_PATH NO_CACHE)
if(NOT reference)
  message(WARNING "Leaving out sickle_tests, since the ggml in ${GGML_ROOT} has no libggml-cpu to compare with")
  return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support})
target_include_directories(test_support PUBLIC .)
target_compile_options(test_support PUBLIC -O1)
target_link_libraries(test_support PUBLIC ggml-sycl_parts "${reference}" GTest::gmock ${CMAKE_DL_LIBS})

function(sickle_add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  # The exports are the functions that support/fault.cpp takes the place of.
  set_target_properties(${name} PROPERTIES BUILD_RPATH "$ORIGIN/../lib;${SICKLE_TOOLCHAIN}/lib" ENABLE_EXPORTS ON)
  add_dependencies(${name} ggml-sycl)
endfunction()

file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ops/*.cpp plugin/*.cpp)
sickle_add_test_program(sickle_tests ${files})
set_source_files_properties(plugin/faults.cpp PROPERTIES INCLUDE_DIRECTORIES "${SICKLE_CUDA_INCLUDE}" COMPILE_DEFINITIONS
  "STAND_IN_DRIVER=\"$<TARGET_FILE:stand_in_driver>\";MATCHING_ADAPTER=\"$<TARGET_FILE:matching_adapter>\"")
add_dependencies(sickle_tests stand_in_driver matching_adapter)

# These need a GPU and gigabytes. `make test LABEL=large` builds and runs them.
file(GLOB large CONFIGURE_DEPENDS large/*.cpp)
sickle_add_test_program(large_tests EXCLUDE_FROM_ALL ${large})
add_test(NAME large/graphs COMMAND large_tests --gtest_brief=1 CONFIGURATIONS large)
set_property(TEST large/graphs PROPERTY LABELS large)

# An entry for each file, not for each case: the CPU device compiles its kernels anew in every process.
foreach(file ${files})
  cmake_path(REMOVE_EXTENSION file OUTPUT_VARIABLE name)
  add_test(NAME ${name} COMMAND sickle_tests --gtest_brief=1 ${file})
endforeach()

# The CPU device has products, attention and convolutions of its own, so `make test LABEL=gpu_schedule` runs these again
# with the kernels of a GPU. Each takes it many seconds to compile, which leaves out the cases that go through every format.
function(sickle_test_gpu_schedule name filter)
  add_test(NAME gpu_schedule/${name} COMMAND sickle_tests --gtest_brief=1 --gtest_filter=${filter} CONFIGURATIONS gpu_schedule)
  set_tests_properties(gpu_schedule/${name} PROPERTIES ENVIRONMENT "SICKLE_GPU_SCHEDULE=on;${ARGN}" LABELS gpu_schedule)
endfunction()
sickle_test_gpu_schedule(product "Product.*-Product.EveryFormatAtOddSizes:Product.ManyWideTiles:Product.FusedLayersKeep*")
sickle_test_gpu_schedule(attention "Attention.*-Attention.ListedRowsAreGatheredInParts")
sickle_test_gpu_schedule(plain_attention "Attention.*-Attention.ListedRowsAreGatheredInParts" SICKLE_MATRIX_UNITS=off)
sickle_test_gpu_schedule(convolution "Convolution.WithManyChannels*")
sickle_test_gpu_schedule(layer "Tokens/Layers.Biases/*:Tokens/Layers.Llama/1:Tokens/Layers.Speech/0:Tokens/Layers.Speech/2")
