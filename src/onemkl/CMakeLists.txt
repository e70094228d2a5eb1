# The optional oneMKL module. It is host code, and must match the compiler's release.
set(SICKLE_ONEMKL_ROOT "" CACHE PATH "A folder with include/ and lib/ of oneMKL 2025.3")
if(NOT SICKLE_ONEMKL_ROOT)
  return()
endif()

# Intel's Python packages have the libraries only under their versioned names.
set(libraries libmkl_sycl_blas.so.5 libmkl_intel_ilp64.so.2 libmkl_sequential.so.2 libmkl_core.so.2)
list(TRANSFORM libraries PREPEND "${SICKLE_ONEMKL_ROOT}/lib/")
foreach(file IN LISTS libraries ITEMS "${SICKLE_ONEMKL_ROOT}/include/oneapi/mkl/blas.hpp")
  if(NOT EXISTS "${file}")
    message(FATAL_ERROR "SICKLE_ONEMKL_ROOT must hold oneMKL 2025.3, but there is no ${file}")
  endif()
endforeach()

add_library(sickle_onemkl MODULE gemm.cpp)
target_compile_definitions(sickle_onemkl PRIVATE MKL_ILP64 SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
target_include_directories(sickle_onemkl SYSTEM PRIVATE "${SICKLE_ONEMKL_ROOT}/include" "${SICKLE_TOOLCHAIN}/include")
target_link_directories(sickle_onemkl PRIVATE "${SICKLE_TOOLCHAIN}/lib")
# oneMKL's libraries do not name each other.
target_link_options(sickle_onemkl PRIVATE LINKER:--no-as-needed)
target_link_libraries(sickle_onemkl PRIVATE ${libraries} sycl OpenCL)
set_target_properties(sickle_onemkl PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;${SICKLE_ONEMKL_ROOT}/lib;${SICKLE_TOOLCHAIN}/lib")
install(TARGETS sickle_onemkl DESTINATION sickle COMPONENT Sickle)
add_dependencies(sickle sickle_onemkl)
