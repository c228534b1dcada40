cmake_minimum_required(VERSION 3.22)
project(score_features LANGUAGES CXX)

find_package(SymNetFast REQUIRED)
add_executable(score_features score_features.cpp)
target_link_libraries(score_features PRIVATE SymNetFast::SymNetFast)
