# The sickle command.
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(sickle_command ${sources})
target_link_libraries(sickle_command PRIVATE sickle CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
list(JOIN SICKLE_TARGETS " " targets)
target_compile_definitions(sickle_command PRIVATE SICKLE_VERSION="${PROJECT_VERSION}" SICKLE_TARGETS="${targets}")
add_dependencies(sickle_command ur_adapter_cuda)
# Parsing the libraries' headers is most of its build, and none of its time goes into its own code.
target_compile_options(sickle_command PRIVATE -O1)
set_target_properties(sickle_command PROPERTIES OUTPUT_NAME sickle UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                                BUILD_RPATH "$ORIGIN/../lib;${SICKLE_TOOLCHAIN}/lib")
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

# It finds these beside the core, as in an install.
file(MAKE_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/src" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/source" SYMBOLIC)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/tools" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tools" SYMBOLIC)
