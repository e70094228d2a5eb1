# The core: everything that does not depend on a ggml release.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS device/*.cpp kernels/*.cpp)
add_library(sickle_kernels OBJECT ${sources})
target_compile_options(sickle_kernels PRIVATE -fno-strict-aliasing)
target_link_libraries(sickle_kernels PRIVATE sickle_sycl)

file(GLOB sources CONFIGURE_DEPENDS graph/*.cpp)
add_library(sickle_graph OBJECT ${sources})

add_library(sickle SHARED)
target_link_libraries(sickle PRIVATE sickle_graph sickle_kernels ${CMAKE_DL_LIBS})
target_link_options(sickle PRIVATE -fsycl -fno-sycl-rdc LINKER:-z,nodelete)
