# What `make test-driver` runs. The C++ is always declared, so that clang-tidy knows its flags.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(driver_test EXCLUDE_FROM_ALL ${sources})
target_include_directories(driver_test PRIVATE ..)
target_link_libraries(driver_test PRIVATE propane_engine test_wording GTest::gmock GTest::gtest_main)
target_compile_options(driver_test PRIVATE -O1)
target_compile_definitions(driver_test PRIVATE
  PROPANE_PROGRAM="$<TARGET_FILE:propane>"
  PROPANE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  STANDIN_PATH="${PROJECT_BINARY_DIR}/tests/standin/libane_standin.so")
add_dependencies(driver_test propane)
if(PROPANE_STANDIN)
  target_sources(driver_test PRIVATE standin_test.mm)
  target_link_libraries(driver_test PRIVATE ane_standin)
endif()
