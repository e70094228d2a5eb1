# A program that links the installed plugin.
cmake_minimum_required(VERSION 4.4)
project(Program CXX)

find_package(ggml REQUIRED)
find_package(Sickle 0.1 REQUIRED)

add_executable(program program.cpp)
target_link_libraries(program PRIVATE Sickle::ggml-sycl ggml::ggml)
