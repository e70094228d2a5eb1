# The plugin again, with its host code under sanitizers. `make test LABEL=sanitizers` builds and runs these.
# Kernels and tests are not compiled again: the run-time is preloaded into the ordinary test programs.
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
set(src "${PROJECT_SOURCE_DIR}/src")

# The linker takes from this archive whatever has no sanitized twin. Device code has no symbols to be taken by.
get_target_property(objects sickle SOURCES)
set(device_code ${objects})
list(FILTER objects INCLUDE REGEX "TARGET_OBJECTS")
list(FILTER device_code INCLUDE REGEX "\\.device\\.o$")
list(TRANSFORM device_code PREPEND "${PROJECT_BINARY_DIR}/src/")
add_library(plain_core STATIC ${objects} $<TARGET_OBJECTS:sickle>)
set_property(TARGET plain_core PROPERTY LINKER_LANGUAGE CXX)

function(sanitize target sanitizers)
  target_compile_options(${target} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all -O0 -gline-tables-only)
  # Or the plain twins of its inline functions, in the program and its libraries, would be called instead.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete,-Bsymbolic)
  add_dependencies(sanitizers_tests ${target})
endfunction()

function(add_sanitized_plugin target sanitizers)
  list(TRANSFORM ARGN PREPEND "${src}/")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} MODULE ${sources})
  target_compile_definitions(${target} PRIVATE GGML_BACKEND_SHARED GGML_BACKEND_BUILD SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
  target_link_directories(${target} PRIVATE "${SICKLE_TOOLCHAIN}/lib")
  target_link_libraries(${target} PRIVATE ggml-sycl_parts plain_core ${device_code} sycl nlohmann_json::nlohmann_json)
  add_dependencies(${target} sickle)
  sanitize(${target} ${sanitizers})
endfunction()

# `runtime` is the sanitizer's library, and what follows it are more settings.
function(add_sanitized_test name program filter runtime)
  file(GLOB library "${SICKLE_TOOLCHAIN}/lib/clang/*/lib/x86_64-*/libclang_rt.${runtime}.so")
  add_test(NAME sanitizers/${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter} CONFIGURATIONS sanitizers)
  # The SYCL run-time keeps memory until exit, and orders its own threads in ways that no sanitizer sees.
  # NVIDIA's driver needs the addresses of the shadow gap.
  set(options ASAN_OPTIONS=detect_leaks=0:protect_shadow_gap=0 TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1)
  set_tests_properties(sanitizers/${name} PROPERTIES LABELS sanitizers ENVIRONMENT "${options};${ARGN}"
                       ENVIRONMENT_MODIFICATION "LD_PRELOAD=path_list_prepend:${library}")
endfunction()

find_package(nlohmann_json REQUIRED)
add_custom_target(sanitizers_tests)
add_dependencies(sanitizers_tests sickle_tests cuda_adapter_test)
set(threaded device/bounce_buffer.cpp device/crew.cpp device/device.cpp graph/engine.cpp graph/recorder.cpp
             ggml/backend.cpp ggml/buffers.cpp ggml/host_device.cpp ggml/registry.cpp)

add_sanitized_plugin(address_plugin address,undefined ${threaded} device/settings.cpp ggml/*.cpp graph/*.cpp kernels/plan.cpp)
set(plugin GGML_BACKEND_PATH=$<TARGET_FILE:address_plugin>)
add_sanitized_test(devices sickle_tests "Faults.*:TwoCards.*:SeveralDevices.*:RowSplit.*:AllReduce.*:Transfers.*" asan ${plugin})
add_sanitized_test(graphs sickle_tests "RandomGraphs.*:State.*:Registry.*:Loading.*:Exiting.*:Settings.*:Resources.A*" asan ${plugin})

add_sanitized_plugin(thread_plugin thread ${threaded})
add_sanitized_test(threads sickle_tests "Threads.*" tsan GGML_BACKEND_PATH=$<TARGET_FILE:thread_plugin>)

# Preloaded, it takes the place of the adapter that the tests open.
get_target_property(sources cuda_adapter_objects SOURCES)
list(TRANSFORM sources PREPEND "${src}/cuda_adapter/")
add_library(address_adapter SHARED ${sources} "${src}/cuda_adapter/built_architectures.cpp")
target_compile_definitions(address_adapter PRIVATE $<TARGET_PROPERTY:matching_adapter,COMPILE_DEFINITIONS>)
target_include_directories(address_adapter SYSTEM PRIVATE "${SICKLE_CUDA_INCLUDE}" "${SICKLE_TOOLCHAIN}/include")
set_target_properties(address_adapter PROPERTIES OUTPUT_NAME ur_adapter_cuda SOVERSION 0
                                                 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
sanitize(address_adapter address,undefined)
add_sanitized_test(cuda_adapter cuda_adapter_test "-BesideOpenCl.*:Discovery.*" asan ONEAPI_DEVICE_SELECTOR=cuda:*
                   LD_PRELOAD=$<TARGET_FILE:address_adapter>)
