include(CMakePackageConfigHelpers)
set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/paddock)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME headers)

list(TRANSFORM paddock_components PREPEND paddock_ OUTPUT_VARIABLE components)
install(DIRECTORY include/paddock TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(TARGETS paddock_paddock paddock_precompiled ${components} EXPORT paddock-targets)
install(EXPORT paddock-targets NAMESPACE paddock:: DESTINATION ${destination})

# These are installed if they have been built, so that installing the headers needs no build.
install(TARGETS paddock_compiled EXPORT paddock-compiled COMPONENT binaries OPTIONAL)
install(EXPORT paddock-compiled NAMESPACE paddock:: DESTINATION ${destination} COMPONENT binaries)
if(TARGET paddock)
  # Left to rewrite the rpath on install, CMake pads it with an empty entry, which means the current folder. This
  # program runs in folders that nobody trusts.
  set_target_properties(paddock PROPERTIES INSTALL_RPATH "${paddock_library_folders}" BUILD_WITH_INSTALL_RPATH TRUE)
  install(TARGETS paddock COMPONENT binaries OPTIONAL)
endif()

configure_file(cmake/paddock-config.cmake.in config/paddock-config.cmake @ONLY)
write_basic_package_version_file(config/paddock-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/find.cmake cmake/packages.cmake ${PROJECT_BINARY_DIR}/config/paddock-config.cmake
              ${PROJECT_BINARY_DIR}/config/paddock-config-version.cmake DESTINATION ${destination})

# `cpack` archives the headers and the CMake package, and builds nothing.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY TRUE)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME paddock-${PROJECT_VERSION})
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} paddock headers /)
  include(CPack)
endif()
