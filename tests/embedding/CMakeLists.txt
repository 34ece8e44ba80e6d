cmake_minimum_required(VERSION 3.20)
project(hsganet_tests LANGUAGES CXX)

find_package(hsganet REQUIRED)
find_package(Threads REQUIRED)

foreach(name driver robustness)
  add_executable(${name} ${name}.cpp)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror)
  target_include_directories(${name} PRIVATE ../../benchmarks/cpp)
  target_link_libraries(${name} PRIVATE hsganet::hsganet Threads::Threads)
endforeach()
