# What find_package(ApexHooks) reads.
include(CMakePackageConfigHelpers)

set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/ApexHooks)
configure_file(cmake/ApexHooksConfig.cmake.in ApexHooksConfig.cmake @ONLY)
write_basic_package_version_file(ApexHooksConfigVersion.cmake COMPATIBILITY SameMinorVersion)

# The build folder is a package too, which CMake finds under launch/env because its bin/ is on PATH.
export(EXPORT ApexHooksTargets NAMESPACE ApexHooks:: FILE ApexHooksTargets.cmake)
configure_file(cmake/FindLibTorch.cmake FindLibTorch.cmake COPYONLY)

install(EXPORT ApexHooksTargets NAMESPACE ApexHooks:: DESTINATION ${destination})
install(FILES ${PROJECT_BINARY_DIR}/ApexHooksConfig.cmake ${PROJECT_BINARY_DIR}/ApexHooksConfigVersion.cmake
              cmake/FindLibTorch.cmake DESTINATION ${destination})
