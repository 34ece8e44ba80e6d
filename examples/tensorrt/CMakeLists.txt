cmake_minimum_required(VERSION 3.20)
project(hsganet_tensorrt_example LANGUAGES CXX)

find_package(hsganet REQUIRED COMPONENTS tensorrt)
find_package(CUDAToolkit REQUIRED)

add_executable(register_on_gpu main.cpp)
target_link_libraries(register_on_gpu PRIVATE hsganet::hsganet CUDA::cudart_static)
