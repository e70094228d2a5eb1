# find_package(Sickle) gives the target Sickle::ggml-sycl, which has the functions of ggml's own ggml-sycl.h.
# A program links ggml too, of the release that Sickle_GGML_RELEASE names.
get_filename_component(Sickle_FOLDER "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
file(READ "${Sickle_FOLDER}/libggml-sycl.release" Sickle_GGML_RELEASE)

if(NOT TARGET Sickle::ggml-sycl)
  add_library(Sickle::ggml-sycl SHARED IMPORTED)
  set_target_properties(Sickle::ggml-sycl PROPERTIES IMPORTED_LOCATION "${Sickle_FOLDER}/libggml-sycl.so"
                                                     IMPORTED_NO_SONAME ON)
endif()
