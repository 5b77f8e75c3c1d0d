cmake_minimum_required(VERSION 3.22)
project(train_and_generate CXX)

find_package(propane 0.1 REQUIRED)
add_executable(train_and_generate train_and_generate.cpp)
target_link_libraries(train_and_generate PRIVATE propane::propane)
