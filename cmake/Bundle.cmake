# Installs the folder "sickle", whose files find each other beside themselves. The component Sickle is the project's
# own, and Runtime is the libraries that those need. The target "bundle" packs the folder as sickle.tar.xz.
include(CMakePackageConfigHelpers)

if(SICKLE_EXTRA_GGML_ROOT)
  set(plugin ggml-sycl-extra)
else()
  set(plugin ggml-sycl)
endif()
set(own_targets ${plugin} sickle sickle_command ur_adapter_cuda)

# CMAKE_STRIP is whatever the system has, and older ones ruin conda-forge's libraries.
set(objcopy "${SICKLE_TOOLCHAIN}/bin/compiler/llvm-objcopy")
set(patchelf "${SICKLE_TOOLCHAIN}/bin/patchelf")

# Runs a program when installing, with the installed file as its last argument.
function(sickle_patch name)
  list(JOIN ARGN "]=] [=[" words)
  install(CODE "execute_process(COMMAND [=[${words}]=] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/sickle/${name}\"
                                COMMAND_ERROR_IS_FATAL ANY)")
endfunction()

# install(TARGETS) would pad the search paths in the build folder with empty entries, which mean the current folder.
function(sickle_install_binary file name)
  install(PROGRAMS "${file}" DESTINATION sickle RENAME "${name}")
  sickle_patch(${name} "${objcopy}" --strip-all)
  install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/sickle/${name}\" NEW_RPATH $ORIGIN)")
endfunction()

# Installs the licence of one of the toolchain's packages, and its libraries under the names that they are opened by.
function(sickle_install_package package)
  set(pattern conda-meta/${package}-[0-9]*.json)
  file(GLOB record "${SICKLE_TOOLCHAIN}/${pattern}" "${SICKLE_CUDA_ROOT}/${pattern}")
  list(GET record 0 record)
  file(READ "${record}" record)
  string(JSON unpacked GET "${record}" extracted_package_dir)
  install(DIRECTORY "${unpacked}/info/licenses/" DESTINATION "sickle/licenses/${package}")
  foreach(library IN LISTS ARGN)
    file(REAL_PATH "${SICKLE_TOOLCHAIN}/lib/${library}" file)
    sickle_install_binary("${file}" ${library})
  endforeach()
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME Sickle)
foreach(target IN LISTS own_targets)
  sickle_install_binary($<TARGET_FILE:${target}> $<TARGET_FILE_NAME:${target}>)
endforeach()
# A copy of the plugin beside a host finds the folder there too.
sickle_patch(libggml-sycl.so "${patchelf}" --add-rpath "$ORIGIN/sickle")
install(FILES $<TARGET_FILE_DIR:${plugin}>/libggml-sycl.release $<TARGET_FILE_DIR:${plugin}>/libggml-sycl.sha256
        DESTINATION sickle)

# What `sickle exec` builds a plugin from, and what `sickle add-cpu` runs.
install(DIRECTORY src/ggml DESTINATION sickle/source PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY src/device src/formats src/graph src/kernels DESTINATION sickle/source FILES_MATCHING PATTERN *.hpp)
install(PROGRAMS tools/add_cpu.sh DESTINATION sickle/tools)
install(FILES tools/conda.sh tools/cpu.yml DESTINATION sickle/tools)

write_basic_package_version_file(SickleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/SickleConfig.cmake "${PROJECT_BINARY_DIR}/SickleConfigVersion.cmake" DESTINATION sickle/cmake)

install(FILES LICENSE DESTINATION sickle/licenses/sickle)
# These are compiled in, the last as NVIDIA's maths library.
sickle_install_package(cli11)
sickle_install_package(nlohmann_json)
if(SICKLE_CUDA_ARCHITECTURES)
  sickle_install_package(cuda-nvvm-tools)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME Runtime)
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

add_library(no_icu SHARED cmake/no_icu.cpp)
target_link_options(no_icu PRIVATE -nostdlib)
sickle_install_binary($<TARGET_FILE:no_icu> libno_icu.so)
sickle_patch(libxml2.so.16 "${patchelf}" --replace-needed libicuuc.so.78 libno_icu.so)

# conda-forge's loader looks for drivers in its own environment. With slashes for that folder, it looks in /etc/OpenCL.
sickle_patch(libOpenCL.so.1 "${SICKLE_TOOLCHAIN}/bin/python" -c [[
import os, pathlib, sys
prefix, library = os.fsencode(sys.argv[1]), pathlib.Path(sys.argv[2])
library.write_bytes(library.read_bytes().replace(prefix, b"/" * len(prefix)))]] "${SICKLE_TOOLCHAIN}")

add_custom_target(installed_files DEPENDS ${own_targets} no_icu)
add_custom_target(bundle
  COMMAND "${CMAKE_COMMAND}" -E rm -rf staging
  COMMAND "${CMAKE_COMMAND}" --install . --prefix "${PROJECT_BINARY_DIR}/staging" > staging.log
  COMMAND tar --create --file sickle.tar.xz "--use-compress-program=xz -T0" --owner=0 --group=0 --directory staging sickle
  COMMENT "Packing sickle.tar.xz"
  VERBATIM)
add_dependencies(bundle installed_files)
