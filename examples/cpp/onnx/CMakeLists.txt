cmake_minimum_required(VERSION 3.22)
project(tag_photos LANGUAGES CXX)

include(../common/photos.cmake)
find_package(nlohmann_json REQUIRED)
# Not find_package: Microsoft's archives and conda-forge put the headers in different places.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(tag_photos tag_photos.cpp)
target_include_directories(tag_photos SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_link_libraries(tag_photos PRIVATE ${ONNXRUNTIME_LIBRARY} nlohmann_json::nlohmann_json photos)
# conda-forge's build needs the newer libstdc++ that lies beside it.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH beside_onnxruntime)
target_link_directories(tag_photos PRIVATE ${beside_onnxruntime})
ship(tag_photos)
