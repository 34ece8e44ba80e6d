cmake_minimum_required(VERSION 3.20)
project(hsganet_benchmark LANGUAGES CXX)

find_package(hsganet REQUIRED)

add_executable(time_registration main.cpp)
target_link_libraries(time_registration PRIVATE hsganet::hsganet)
