cmake_minimum_required(VERSION 3.22)
project(projection C)

find_package(propane 0.1 REQUIRED)
add_executable(projection projection.c)
target_link_libraries(projection PRIVATE propane::propane)
