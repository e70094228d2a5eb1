# The core: everything that does not depend on a ggml release.
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS graph/*.cpp)
add_library(sickle SHARED ${sources})
target_link_libraries(sickle PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_options(sickle PRIVATE LINKER:-z,nodelete,-z,defs INTERFACE "LINKER:-rpath-link,${SICKLE_TOOLCHAIN}/lib")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS device/*.cpp kernels/*.cpp)
sickle_add_sycl_sources(sickle ${sources})
list(JOIN SICKLE_TARGETS "\",\"" targets)
set_property(SOURCE device/discovery.cpp PROPERTY COMPILE_DEFINITIONS "SICKLE_TARGETS=\"${targets}\"")
