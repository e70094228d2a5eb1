# Installs the folder "sickle": a plugin and every library that it needs, each finding the others beside itself.
# The target "bundle" packs that folder as sickle.tar.xz.
if(SICKLE_EXTRA_GGML_ROOT)
  set(own_libraries ggml-sycl-extra sickle ur_adapter_cuda)
else()
  set(own_libraries ggml-sycl sickle ur_adapter_cuda)
endif()

# CMAKE_STRIP is whatever the system has, and older ones ruin conda-forge's libraries.
set(objcopy "${SICKLE_TOOLCHAIN}/bin/compiler/llvm-objcopy")

# install(TARGETS) would pad the search paths in the build folder with empty entries, which mean the current folder.
function(sickle_install_library file name)
  install(PROGRAMS "${file}" DESTINATION sickle RENAME "${name}")
  install(CODE "
    set(library \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/sickle/${name}\")
    execute_process(COMMAND \"${objcopy}\" --strip-all \"\${library}\" COMMAND_ERROR_IS_FATAL ANY)
    file(RPATH_SET FILE \"\${library}\" NEW_RPATH $ORIGIN)")
endfunction()

# Installs the licence of one of the toolchain's packages, and its libraries under the names that they are opened by.
function(sickle_install_package package)
  file(GLOB record "${SICKLE_TOOLCHAIN}/conda-meta/${package}-[0-9]*.json")
  file(READ "${record}" record)
  string(JSON unpacked GET "${record}" extracted_package_dir)
  install(DIRECTORY "${unpacked}/info/licenses/" DESTINATION "sickle/licenses/${package}")
  foreach(library IN LISTS ARGN)
    file(REAL_PATH "${SICKLE_TOOLCHAIN}/lib/${library}" file)
    sickle_install_library("${file}" ${library})
  endforeach()
endfunction()

add_library(older_libstdcxx OBJECT cmake/older_libstdcxx.cpp)
foreach(library IN LISTS own_libraries)
  target_link_libraries(${library} PRIVATE older_libstdcxx)
  sickle_install_library($<TARGET_FILE:${library}> $<TARGET_FILE_NAME:${library}>)
endforeach()
install(FILES LICENSE DESTINATION sickle/licenses/sickle)

sickle_install_package(intel-sycl-rt libsycl.so.8)
sickle_install_package(intel-cmplr-lib-rt libimf.so libintlc.so.5 libirng.so libsvml.so)
sickle_install_package(intel-cmplr-lib-ur libur_loader.so.0
  libur_adapter_level_zero.so.0 libur_adapter_level_zero_v2.so.0 libur_adapter_opencl.so.0)
sickle_install_package(libzlib libz.so.1)
# Intel's adapters need the rest.
sickle_install_package(ocl-icd libOpenCL.so.1)
sickle_install_package(umf libumf.so.1)
sickle_install_package(libhwloc libhwloc.so.15)
sickle_install_package(libxml2-16 libxml2.so.16)
sickle_install_package(libiconv libiconv.so.2)
sickle_install_package(icu libicuuc.so.78 libicudata.so.78)

add_custom_target(bundle
  COMMAND "${CMAKE_COMMAND}" -E rm -rf staging
  COMMAND "${CMAKE_COMMAND}" --install . --prefix "${PROJECT_BINARY_DIR}/staging" > staging.log
  COMMAND tar --create --file sickle.tar.xz "--use-compress-program=xz -T0" --owner=0 --group=0 --directory staging sickle
  COMMENT "Packing sickle.tar.xz"
  VERBATIM)
add_dependencies(bundle ${own_libraries})
