# The adapter is host code on the CUDA driver API. It opens the driver at run time and links no part of SYCL.
add_library(cuda_adapter_objects OBJECT
  command_buffer.cpp context.cpp device.cpp dispatch.cpp driver.cpp event.cpp image.cpp kernel.cpp platform.cpp
  queue.cpp transfer.cpp)
target_include_directories(cuda_adapter_objects SYSTEM PUBLIC "${SICKLE_CUDA_INCLUDE}" "${SICKLE_TOOLCHAIN}/include")
target_link_libraries(cuda_adapter_objects PUBLIC ${CMAKE_DL_LIBS})

# Adds an adapter for programs whose NVIDIA targets are `architectures`, in the order of -fsycl-targets.
function(sickle_add_cuda_adapter target architectures)
  add_library(${target} SHARED "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/built_architectures.cpp")
  list(JOIN architectures " " names)
  target_compile_definitions(${target} PRIVATE SICKLE_CUDA_ARCHITECTURES="${names}")
  target_link_libraries(${target} PRIVATE cuda_adapter_objects)
  # Handles point into the library, and some outlive the loader's dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--no-undefined LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ur_adapter_cuda SOVERSION 0)
endfunction()

sickle_add_cuda_adapter(ur_adapter_cuda "${SICKLE_CUDA_ARCHITECTURES}")
