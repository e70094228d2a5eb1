cmake_minimum_required(VERSION 4.4)
project(Sickle VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# icpx reorders float arithmetic unless told otherwise.
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -fp-model=precise)
include_directories(src)

include(cmake/Sycl.cmake)
set(CMAKE_BUILD_RPATH "$ORIGIN" "${SICKLE_TOOLCHAIN}/lib")
include(CTest)
include(cmake/PythonTests.cmake)

# Each folder builds on those before it.
add_subdirectory(src/cuda_adapter)
add_subdirectory(src)
add_subdirectory(src/onemkl)
add_subdirectory(src/ggml)
add_subdirectory(src/cli)
add_subdirectory(examples)
add_subdirectory(tests)

include(cmake/Bundle.cmake)
