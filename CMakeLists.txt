cmake_minimum_required(VERSION 3.22)
project(propane VERSION 0.1.0 LANGUAGES CXX)

option(PROPANE_TESTS "Build the tests and benchmarks" ON)
option(PROPANE_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/sanitizers.cmake)
include(cmake/dependencies.cmake)

# One library a folder of src/. Its link list is the folders that it may use.
function(propane_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "${PROPANE_ALTERNATIVES}")
  add_library(propane_${folder} STATIC ${sources})
  target_include_directories(propane_${folder} PUBLIC src)
  target_link_libraries(propane_${folder} PUBLIC ${ARGN})
endfunction()

propane_library(base fmt::fmt nlohmann_json::nlohmann_json Iconv::Iconv PkgConfig::xxhash
  Threads::Threads ${CMAKE_DL_LIBS})
target_sources(propane_base PRIVATE
  src/base/parallel/workers.cpp src/base/parallel/${PROPANE_THREAD_BACKEND}.cpp)
propane_library(kernels propane_base PkgConfig::hwy gemm_library)
target_sources(propane_kernels PRIVATE src/kernels/gemm/${PROPANE_GEMM_BACKEND}.cpp)
propane_library(mil propane_base)
propane_library(target propane_mil)
propane_library(engine propane_target propane_kernels PkgConfig::xxhash)
propane_library(graph propane_base)
propane_library(quant propane_graph propane_kernels)
propane_library(compiler propane_quant propane_target)
propane_library(runtime propane_compiler propane_engine)
propane_library(gpu propane_runtime)
propane_library(device propane_runtime)
propane_library(model propane_graph)
propane_library(formats propane_model hub_libraries text_libraries flatbuffers_headers
  PkgConfig::xxhash)
propane_library(text propane_base text_libraries PkgConfig::xxhash)
propane_library(data propane_text)
propane_library(train propane_runtime propane_formats propane_data)
propane_library(generate propane_device propane_gpu)
propane_library(monitor propane_train)
propane_library(commands propane_monitor propane_generate)
target_link_libraries(propane_commands PRIVATE edit_library)
propane_library(tools propane_commands)
target_link_libraries(propane_tools PRIVATE http_library)
set_source_files_properties(src/tools/doctor/cpu.cpp PROPERTIES COMPILE_DEFINITIONS
  "PROPANE_GEMM_BACKEND=\"${PROPANE_GEMM_BACKEND}\";PROPANE_THREAD_BACKEND=\"${PROPANE_THREAD_BACKEND}\"")
set_source_files_properties(src/tools/bench/command.cpp src/tools/doctor/command.cpp PROPERTIES
  COMPILE_DEFINITIONS PROPANE_VERSION="${PROJECT_VERSION}")
propane_library(public propane_commands)
target_include_directories(propane_public PUBLIC include)
target_compile_definitions(propane_public PRIVATE PROPANE_VERSION="${PROJECT_VERSION}")
include(cmake/shared_library.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(propane ${cli_sources})
target_link_libraries(propane PRIVATE propane_tools CLI11::CLI11)
target_compile_definitions(propane PRIVATE PROPANE_VERSION="${PROJECT_VERSION}")
target_compile_options(propane PRIVATE -O1) # Nothing hot here, and CLI11 is slow to optimize.

if(NOT CMAKE_CROSSCOMPILING)
  include(cmake/modules.cmake)
endif()
if(NOT SKBUILD) # A wheel has a layout of its own.
  include(cmake/install.cmake)
endif()

if(PROPANE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  # `make test-install` builds it against the installed package. This tells clang-tidy its flags.
  add_executable(cpp_example EXCLUDE_FROM_ALL examples/cpp/train_and_generate.cpp)
  target_link_libraries(cpp_example PRIVATE propane::propane)
endif()
