# What `cmake --install` gives, and the Debian package of the same.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/propane)
install(TARGETS propane)
install(TARGETS propane_shared EXPORT propane INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/propane TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
# The library needs nothing at link time, so its exported target is the whole package.
install(EXPORT propane NAMESPACE propane:: FILE propane-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(propane-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/propane-config-version.cmake DESTINATION ${package_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_PACKAGE_CONTACT "The propane authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY
  "Train language models on the Apple Neural Engine, its emulator or a CPU")
set(CPACK_PACKAGE_DESCRIPTION "The propane program, and its library for C and C++ with headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates) # For downloads from the hub.
include(CPack)
