# An ordinary ggml program. It finds Sickle when it runs, and links to none of it.
find_library(ggml_library ggml PATHS "${GGML_ROOT}" "${GGML_ROOT}/build"
             PATH_SUFFIXES lib lib64 lib/x86_64-linux-gnu bin ggml/src src NO_DEFAULT_PATH NO_CACHE REQUIRED)
add_executable(classifier classifier.cpp)
target_include_directories(classifier PRIVATE $<TARGET_PROPERTY:ggml-sycl_parts,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(classifier PRIVATE "${ggml_library}"
                                         $<TARGET_PROPERTY:ggml-sycl_parts,INTERFACE_LINK_LIBRARIES>)
