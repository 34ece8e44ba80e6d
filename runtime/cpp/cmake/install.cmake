include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/hsganet")
install(TARGETS hsganet EXPORT hsganetTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY runtime/cpp/include/ TYPE INCLUDE)
install(FILES "${HSG_MODEL}" DESTINATION "${CMAKE_INSTALL_DATADIR}/hsganet")
install(FILES LICENSE LICENSE-WEIGHTS TYPE DOC)
install(EXPORT hsganetTargets NAMESPACE hsganet:: DESTINATION "${package_folder}")

configure_package_config_file(runtime/cpp/cmake/hsganetConfig.cmake.in hsganetConfig.cmake INSTALL_DESTINATION "${package_folder}")
write_basic_package_version_file(hsganetConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/hsganetConfig.cmake" "${PROJECT_BINARY_DIR}/hsganetConfigVersion.cmake" DESTINATION "${package_folder}")

# Every path is relative, so that the prefix can be chosen at install time, and moved later.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" OUTPUT_VARIABLE HSG_INCLUDEDIR)
configure_file(runtime/cpp/cmake/hsganet.pc.in hsganet.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/hsganet.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
