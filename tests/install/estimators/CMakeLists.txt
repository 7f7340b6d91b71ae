cmake_minimum_required(VERSION 3.25)
project(peak CXX)

find_package(ApexHooks REQUIRED COMPONENTS estimators)
add_executable(peak peak.cpp)
target_link_libraries(peak PRIVATE ApexHooks::estimators)
