cmake_minimum_required(VERSION 3.22)
project(tag_photos LANGUAGES CXX)

include(../common/photos.cmake)
find_package(SymNetFast REQUIRED)

add_executable(tag_photos tag_photos.cpp)
target_link_libraries(tag_photos PRIVATE SymNetFast::SymNetFast photos)
ship(tag_photos)
