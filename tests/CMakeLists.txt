find_package(GTest REQUIRED)
# Homebrew has no RapidCheck, so a Mac may go without the tests that use it.
find_package(rapidcheck QUIET)
if(NOT rapidcheck_FOUND)
  message(WARNING "RapidCheck is not installed: leaving out the test files that use it")
  add_library(rapidcheck INTERFACE)
endif()

# Lets a test of a lower layer read an error as the user would.
add_library(test_wording STATIC ../src/commands/wording.cpp)
target_link_libraries(test_wording PUBLIC propane_base)

# One program a folder, which mirrors src/. Suites named Slow* run under `make test-slow`.
function(propane_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(source ${sources})
    file(STRINGS ${source} uses_rapidcheck REGEX "^#include <rapidcheck")
    if(uses_rapidcheck AND NOT rapidcheck_FOUND)
      list(REMOVE_ITEM sources ${source})
    endif()
  endforeach()
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  target_include_directories(${folder}_test PRIVATE .)
  target_link_libraries(${folder}_test PRIVATE ${ARGN} test_wording GTest::gmock GTest::gtest_main)
  target_compile_definitions(${folder}_test PRIVATE PROPANE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${folder}_test PRIVATE -O1) # Builds faster.
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1 --gtest_filter=-Slow*:*/Slow*)
  add_test(NAME ${folder}-slow COMMAND ${folder}_test --gtest_filter=Slow*:*/Slow*)
  set_tests_properties(${folder}-slow PROPERTIES LABELS slow)
  set_tests_properties(${folder} ${folder}-slow PROPERTIES ENVIRONMENT HF_HUB_OFFLINE=1)
endfunction()

propane_test(base propane_base)
propane_test(kernels propane_kernels)
propane_test(mil propane_mil rapidcheck)
propane_test(target propane_target)
propane_test(engine propane_engine nlohmann_json::nlohmann_json)
add_library(io_report_standin MODULE standin/io_report.cpp)
add_dependencies(engine_test io_report_standin)
set_source_files_properties(engine/ane_test.cpp PROPERTIES COMPILE_DEFINITIONS
  IO_REPORT_STANDIN="$<TARGET_FILE:io_report_standin>")
propane_test(graph propane_graph)
add_library(test_job STATIC support/job.cpp)
target_include_directories(test_job PRIVATE .)
target_link_libraries(test_job PUBLIC propane_device propane_model)
propane_test(compiler test_job)
propane_test(runtime test_job propane_train rapidcheck)
propane_test(device test_job)
propane_test(model propane_model)
propane_test(formats propane_formats)
propane_test(text propane_data)
propane_test(data propane_data)
propane_test(train propane_train test_job)
propane_test(generate propane_generate test_job)
if(TARGET gpu_module)
  propane_test(gpu propane_commands test_job)
  target_include_directories(gpu_test SYSTEM PRIVATE ${ggml_headers})
  add_dependencies(gpu_test gpu_module)
  set_target_properties(gpu_test PROPERTIES ENABLE_EXPORTS ON) # It intercepts calls of ggml.
endif()
propane_test(monitor propane_monitor)
propane_test(commands propane_commands)
propane_test(public propane_public test_job)
propane_test(cli propane_formats)
add_dependencies(cli_test propane)
target_compile_definitions(cli_test PRIVATE PROPANE_PROGRAM="$<TARGET_FILE:propane>")
propane_test(tools propane_tools propane_model)
add_test(NAME layers
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)
add_test(NAME links
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/links.cmake)

option(PROPANE_STANDIN "Allow for building the stand-in framework, which needs GNUstep" OFF)
if(PROPANE_STANDIN)
  find_program(CMAKE_OBJCXX_COMPILER g++ REQUIRED) # GNUstep is built for GCC's runtime.
  enable_language(OBJCXX)
endif()
add_subdirectory(standin)
add_subdirectory(driver)

# Lets tests/peers/test_mil.py reach the weight file's reader and writer.
add_executable(copy_blobs peers/copy_blobs.cpp)
target_link_libraries(copy_blobs PRIVATE propane_mil)

# Lets the Python tests reach a tokenizer's offsets, cuts and decoder.
add_executable(run_tokenizer peers/run_tokenizer.cpp)
target_link_libraries(run_tokenizer PRIVATE propane_text)

# Lets tests/peers/test_templates.py render thousands of chats in one process.
add_executable(run_templates peers/run_templates.cpp)
target_link_libraries(run_templates PRIVATE propane_text)
