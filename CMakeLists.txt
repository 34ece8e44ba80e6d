# libhsganet, the C and C++ library: see docs/cpp.md. The Python package is built by setup.py, and needs no CMake.
cmake_minimum_required(VERSION 3.20)

# The version, the ABI's number and the flags that fix the kernels' rounding are each written in one place.
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
file(STRINGS runtime/cpp/include/hsganet/hsganet.h abi REGEX "^#define HSG_ABI_VERSION ")
string(REGEX MATCH "[0-9]+" HSG_ABI "${abi}")
file(STRINGS setup.py flags REGEX "^FLAGS = .*-ffp-contract=off")
string(REGEX MATCHALL "-f[a-z=-]+" HSG_FLAGS "${flags}")
if(NOT HSG_FLAGS)
  message(FATAL_ERROR "setup.py no longer has its FLAGS on one line")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml setup.py runtime/cpp/include/hsganet/hsganet.h)

project(hsganet VERSION ${version} DESCRIPTION "Fast deformable registration of 3-D brain MRI" LANGUAGES CXX)

option(HSG_WITH_OPENVINO "Run .onnx models on the CPU" ON)
option(HSG_WITH_TENSORRT "Run .plan engines, and take buffers on a GPU" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(hsganet_settings INTERFACE)
target_include_directories(hsganet_settings INTERFACE "${PROJECT_SOURCE_DIR}" runtime/cpp/include)
target_compile_definitions(hsganet_settings INTERFACE HSGK_API=)
target_compile_options(hsganet_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${HSG_FLAGS};-Wall;-Wextra>")

# The same sources that Python calls, less Python's way in to the model files.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp kernels/model/*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/model/api\\.cpp$")
add_library(hsganet_kernels OBJECT ${kernel_sources})
target_link_libraries(hsganet_kernels PRIVATE hsganet_settings)

set(sources fields.cpp kernels.cpp kernels_cpu.cpp model.cpp network.cpp register.cpp status.cpp volumes.cpp)
list(TRANSFORM sources PREPEND runtime/cpp/src/)
add_library(hsganet SHARED ${sources} $<TARGET_OBJECTS:hsganet_kernels>)
add_library(hsganet::hsganet ALIAS hsganet)
target_include_directories(hsganet INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/cpp/include>")
target_link_libraries(hsganet PRIVATE $<BUILD_INTERFACE:hsganet_settings> Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(hsganet INTERFACE cxx_std_17)
configure_file(runtime/cpp/cmake/exports.map.in exports.map @ONLY)
target_link_options(hsganet PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
set_target_properties(hsganet PROPERTIES SOVERSION ${HSG_ABI} LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/out/${CMAKE_INSTALL_LIBDIR}>")

# The library finds the bundled model by its own place, so the build folder is laid out as a prefix is.
set(HSG_MODEL "${PROJECT_SOURCE_DIR}/runtime/models/pyramid.onnx")
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_DATADIR BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}" OUTPUT_VARIABLE data_from_library)
set(model_from_library "${data_from_library}/hsganet/pyramid.onnx")
configure_file("${HSG_MODEL}" "out/${CMAKE_INSTALL_LIBDIR}/${model_from_library}" COPYONLY)

target_compile_definitions(hsganet PRIVATE
  HSG_VERSION="${PROJECT_VERSION}" HSG_MODEL_FROM_LIBRARY="${model_from_library}"
  HSG_WITH_OPENVINO=$<BOOL:${HSG_WITH_OPENVINO}> HSG_WITH_TENSORRT=$<BOOL:${HSG_WITH_TENSORRT}>)
if(HSG_WITH_OPENVINO)
  include(runtime/cpp/cmake/openvino.cmake)
endif()
if(HSG_WITH_TENSORRT)
  include(runtime/cpp/cmake/tensorrt.cmake)
endif()
include(runtime/cpp/cmake/install.cmake)
