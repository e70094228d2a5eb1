# The plugin: plain C++ against one ggml release's public headers.
set(GGML_ROOT "${SICKLE_TOOLCHAIN}" CACHE PATH "The ggml to build the plugin for, installed or in a built source tree")
set(SICKLE_EXTRA_GGML_ROOT "" CACHE PATH "Another ggml, whose plugin goes into lib/extra/")

# Builds `folder`/libggml-sycl.so for the ggml in `root`.
function(sickle_add_plugin target root folder)
  # An installed ggml, or a source tree of llama.cpp, whisper.cpp or ggml that was built in build/.
  find_path(headers ggml-backend.h PATHS "${root}" PATH_SUFFIXES include ggml/include NO_DEFAULT_PATH NO_CACHE)
  find_library(base libggml-base.so PATHS "${root}" "${root}/build"
               PATH_SUFFIXES lib lib64 lib/x86_64-linux-gnu bin ggml/src src NO_DEFAULT_PATH NO_CACHE)
  if(NOT base OR NOT headers)
    message(FATAL_ERROR "'${root}' holds no ggml: it needs include/ggml-backend.h and lib/libggml-base.so, "
                        "or to be a llama.cpp source tree with shared libraries built in build/")
  endif()
  # No header names the release, and not every package has ggml's CMake files.
  file(STRINGS "${base}" release REGEX "^[0-9]+\\.[0-9]+\\.[0-9]+$" LIMIT_COUNT 1)
  if(NOT release)
    message(FATAL_ERROR "'${base}' does not say which release of ggml it is")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${base}")
  message(STATUS "Plugin for ggml ${release} in ${root}")
  string(REPLACE "." ";" numbers "${release}")
  list(POP_FRONT numbers major minor)
  math(EXPR series "${major} * 100 + ${minor}")

  # Beside ggml's headers, a root such as /usr has the system's own, which must not hide the toolchain's.
  file(GLOB headers "${headers}/gg*.h")
  set(include "${CMAKE_CURRENT_BINARY_DIR}/${target}_include")
  foreach(header IN LISTS headers)
    cmake_path(GET header FILENAME name)
    configure_file("${header}" "${include}/${name}" COPYONLY)
  endforeach()

  # The sickle command tells from these which hosts the plugin suits.
  file(WRITE "${folder}/libggml-sycl.release" "${release}")
  execute_process(COMMAND "${CMAKE_COMMAND}" -E sha256sum ggml.h ggml-backend.h WORKING_DIRECTORY "${include}"
                  OUTPUT_FILE "${folder}/libggml-sycl.sha256" COMMAND_ERROR_IS_FATAL ANY)

  # An archive, so that tests can take the parts that need no device.
  file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/registry\\.cpp$")
  add_library(${target}_parts STATIC ${sources})
  target_include_directories(${target}_parts PUBLIC "${include}")
  target_link_libraries(${target}_parts PUBLIC "${base}")
  target_compile_definitions(${target}_parts PUBLIC SICKLE_GGML_RELEASE="${release}" SICKLE_GGML_SERIES=${series})

  add_library(${target} SHARED "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/registry.cpp")
  target_compile_definitions(${target} PRIVATE GGML_BACKEND_SHARED GGML_BACKEND_BUILD)
  target_link_libraries(${target} PRIVATE ${target}_parts sickle INTERFACE "${base}")
  # For programs that link to the plugin.
  target_include_directories(${target} INTERFACE "${include}")
  target_compile_definitions(${target} INTERFACE SICKLE_GGML_SERIES=${series})
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ggml-sycl LIBRARY_OUTPUT_DIRECTORY "${folder}"
                                             INSTALL_RPATH "$ORIGIN")
endfunction()

sickle_add_plugin(ggml-sycl "${GGML_ROOT}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
if(SICKLE_EXTRA_GGML_ROOT)
  sickle_add_plugin(ggml-sycl-extra "${SICKLE_EXTRA_GGML_ROOT}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/extra")
endif()
