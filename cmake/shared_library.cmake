# libpropane: all of src/public and what it needs, with only include/propane's names exported.
add_library(propane_shared SHARED $<TARGET_OBJECTS:propane_public>)
add_library(propane::propane ALIAS propane_shared)
target_link_libraries(propane_shared PRIVATE propane_commands)
target_include_directories(propane_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(propane_shared INTERFACE cxx_std_20)
# Before version 1, the C++ structs may grow with each minor version.
set_target_properties(propane_shared PROPERTIES
  OUTPUT_NAME propane
  EXPORT_NAME propane
  LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Hidden visibility alone would leave the standard library's templates exported.
set(exported "propane_*" "_ZN7propane2v1*" "_ZT?N7propane2v1*")
if(APPLE)
  list(TRANSFORM exported PREPEND "LINKER:-exported_symbol,_")
  target_link_options(propane_shared PRIVATE ${exported})
else()
  set(script ${PROJECT_BINARY_DIR}/exported.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${exported}; local: *; };\n")
  target_link_options(propane_shared PRIVATE LINKER:--version-script=${script} LINKER:--as-needed)
  set_target_properties(propane_shared PROPERTIES LINK_DEPENDS ${script})
endif()
