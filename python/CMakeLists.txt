# The wheel's contents: the module, the library beside it, and the program. pip runs this.
cmake_minimum_required(VERSION 3.22)
project(propane_python LANGUAGES CXX)

set(PROPANE_PREFIX "" CACHE PATH "An installed propane to package, instead of building one")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

if(PROPANE_PREFIX)
  find_package(propane CONFIG REQUIRED PATHS ${PROPANE_PREFIX} NO_DEFAULT_PATH)
  set(program ${PROPANE_PREFIX}/bin/propane)
  set(gpu_module ${PROPANE_PREFIX}/lib/propane/propane-gpu.so)
else()
  set(PROPANE_TESTS OFF)
  add_subdirectory(.. propane EXCLUDE_FROM_ALL)
  add_custom_target(program ALL DEPENDS propane)
  set(program $<TARGET_FILE:propane>)
  set(gpu_module $<TARGET_FILE_DIR:propane>/propane-gpu.so)
endif()

nanobind_add_module(_core NB_SUPPRESS_WARNINGS src/core.cpp)
target_compile_features(_core PRIVATE cxx_std_20)
target_compile_options(_core PRIVATE -Wall -Wextra -Wshadow $<$<BOOL:${PROPANE_WERROR}>:-Werror>)
target_link_libraries(_core PRIVATE propane::propane)
set_target_properties(_core PROPERTIES
  CXX_SCAN_FOR_MODULES OFF
  INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
if(NOT APPLE)
  # A RUNPATH would hide the interpreter's own search path. Under conda the module would then load
  # the system's libstdc++, which is too old for a PyTorch that is imported later.
  target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
endif()

install(TARGETS _core LIBRARY DESTINATION propane)
# Under the name that the module asks for, since a wheel holds no links.
install(PROGRAMS $<TARGET_FILE:propane::propane> DESTINATION propane
  RENAME $<TARGET_SONAME_FILE_NAME:propane::propane>)
install(PROGRAMS ${program} DESTINATION ${SKBUILD_SCRIPTS_DIR})
# It exists if ggml was found. The library and the program each look for it near themselves.
install(PROGRAMS ${gpu_module} DESTINATION propane OPTIONAL)
install(PROGRAMS ${gpu_module} DESTINATION ${SKBUILD_DATA_DIR}/lib/propane OPTIONAL)
