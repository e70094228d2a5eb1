# Programs that link to the plugin, as one written for ggml's own SYCL backend does. They need only libggml-base.
foreach(program sycl_header op_table)
  add_executable(${program} ${program}.cpp)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE ggml-sycl)
  # The toolchain's linker reads the search paths in libraries as paths under its sysroot.
  target_link_options(${program} PRIVATE "LINKER:-rpath-link,${SICKLE_TOOLCHAIN}/lib")
endforeach()

add_test(NAME interface/sycl_header COMMAND sycl_header)
add_test(NAME interface/op_table COMMAND op_table check "${PROJECT_SOURCE_DIR}/docs/op-table.md")
set_property(TEST interface/sycl_header interface/op_table PROPERTY ENVIRONMENT "ONEAPI_DEVICE_SELECTOR=*:gpu\;*:cpu")

add_test(NAME interface/exports COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DPLUGIN=$<TARGET_FILE:ggml-sycl>"
                                        "-DHEADER=$<TARGET_PROPERTY:ggml-sycl,INTERFACE_INCLUDE_DIRECTORIES>/ggml-sycl.h"
                                        -P "${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake")
