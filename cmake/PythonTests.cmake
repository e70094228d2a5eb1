# Adds each *_test.py of the current folder to CTest. They learn the plugin and its hosts from the environment.
# With LABEL, they run only under `make test LABEL=...`.
function(sickle_add_python_tests)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" LABEL "")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  file(GLOB files CONFIGURE_DEPENDS *_test.py)
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    add_test(NAME ${folder}/${name} COMMAND "${SICKLE_TOOLCHAIN}/bin/python" -m unittest -v tests.${folder}.${name}
             WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" CONFIGURATIONS ${arg_LABEL})
    set_tests_properties(${folder}/${name} PROPERTIES LABELS "${arg_LABEL}"
      ENVIRONMENT "SICKLE_TEST_PLUGIN=$<TARGET_FILE:ggml-sycl>;SICKLE_TEST_HOSTS=${GGML_ROOT}/bin"
      ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${SICKLE_TOOLCHAIN}/bin")
  endforeach()
endfunction()
