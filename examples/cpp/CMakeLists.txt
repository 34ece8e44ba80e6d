cmake_minimum_required(VERSION 3.20)
project(hsganet_example LANGUAGES CXX)

find_package(hsganet REQUIRED COMPONENTS openvino)

add_executable(register_phantom main.cpp)
target_link_libraries(register_phantom PRIVATE hsganet::hsganet)
