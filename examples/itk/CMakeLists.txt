cmake_minimum_required(VERSION 3.20)
project(hsganet_itk_example LANGUAGES C CXX)

find_package(hsganet REQUIRED COMPONENTS openvino)
find_package(ITK 5 REQUIRED COMPONENTS ITKDisplacementField ITKImageGrid ITKIONIFTI ITKIONRRD ITKIOMeta)
include(${ITK_USE_FILE})

add_executable(register_itk main.cpp)
target_link_libraries(register_itk PRIVATE hsganet::hsganet ${ITK_LIBRARIES})
