set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "The folder that holds TensorRT's include/ and lib/")
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h HINTS "${TENSORRT_ROOT}/include")
find_library(TENSORRT_LIBRARY nvinfer HINTS "${TENSORRT_ROOT}/lib" "${TENSORRT_ROOT}/lib64")
if(NOT TENSORRT_INCLUDE_DIR OR NOT TENSORRT_LIBRARY)
  message(FATAL_ERROR "TensorRT wasn't found. Pass -DTENSORRT_ROOT=, or -DTENSORRT_INCLUDE_DIR= and -DTENSORRT_LIBRARY=.")
endif()

# As in kernels/cuda/toolchain.py, the PTX serves later cards.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 86-real 89-real 90-real 120-real)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12.8 REQUIRED)

add_library(hsganet_cuda OBJECT
  kernels/cuda/prepare.cu kernels/cuda/finish.cu kernels/cuda/fields.cu kernels/cuda/runtime.cpp kernels/cuda/session.cpp
  runtime/cpp/src/kernels_cuda.cu)
set_target_properties(hsganet_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
# Without fused multiply-adds, the per-voxel arithmetic rounds as it does on a CPU.
list(JOIN HSG_FLAGS "," host_flags)
target_compile_options(hsganet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=${host_flags}>")
target_link_libraries(hsganet_cuda PRIVATE hsganet_settings CUDA::cudart_static)

# The CUDA kernels have the CPU's names, and here both go in one library.
file(READ kernels/api.h kernel_api)
string(REGEX MATCHALL "hsgk_[a-z_]+\\(" entry_points "${kernel_api}")
list(TRANSFORM entry_points REPLACE "(.+)\\(" "\\1=\\1_cuda")
target_compile_definitions(hsganet_cuda PRIVATE ${entry_points})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/api.h)

target_sources(hsganet PRIVATE runtime/cpp/src/tensorrt.cpp runtime/cpp/src/gpu.cpp runtime/cpp/src/staging.cpp
  $<TARGET_OBJECTS:hsganet_cuda>)
target_include_directories(hsganet SYSTEM PRIVATE "${TENSORRT_INCLUDE_DIR}")
target_link_libraries(hsganet PRIVATE "${TENSORRT_LIBRARY}" CUDA::cudart_static)
set_target_properties(hsganet PROPERTIES LINKER_LANGUAGE CXX)
cmake_path(GET TENSORRT_LIBRARY PARENT_PATH tensorrt_folder)
set_property(TARGET hsganet APPEND PROPERTY INSTALL_RPATH "${tensorrt_folder}")
