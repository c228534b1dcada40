# The whole native build. `pip install .` drives this file through setup.py; docs/install.md shows how to run it alone.
cmake_minimum_required(VERSION 3.22)
project(SymNetFast LANGUAGES CXX)

option(SYMNET_OPERATORS "Build the library of torch operators" ON)
option(SYMNET_PYTHON "Build the symnet_fast._C module" OFF)
option(SYMNET_TESTS "Build the kernels' own test program" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The kernels use GCC's vector extensions and need GCC or Clang, not ${CMAKE_CXX_COMPILER_ID}")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)

add_library(symnet_cpu STATIC
  csrc/cpu/isa.cpp csrc/cpu/isa_portable.cpp csrc/cpu/pack.cpp csrc/cpu/shapes.cpp csrc/cpu/top_pairs.cpp
  csrc/cpu/transform.cpp)
target_include_directories(symnet_cpu PUBLIC csrc)
target_link_libraries(symnet_cpu PUBLIC Threads::Threads)
# Fused multiply-adds, but no -ffast-math: a NaN must reach its row's result.
target_compile_options(symnet_cpu PRIVATE -ffp-contract=fast -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(symnet_cpu PRIVATE csrc/cpu/isa_avx2.cpp csrc/cpu/isa_avx512.cpp)
  target_compile_definitions(symnet_cpu PRIVATE SYMNET_X86)
  set_source_files_properties(csrc/cpu/isa_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(csrc/cpu/isa_avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
endif()

if(SYMNET_OPERATORS)
  # Not find_package(Torch): with a CUDA build of torch it demands a CUDA toolkit, which the stable ABI does not need.
  set(TORCH_ROOT "" CACHE PATH "The folder of LibTorch or of the torch package, holding include/ and lib/")
  find_path(SYMNET_TORCH_INCLUDE torch/csrc/stable/library.h HINTS "${TORCH_ROOT}/include" NO_CACHE)
  find_library(SYMNET_TORCH_CPU torch_cpu HINTS "${TORCH_ROOT}/lib" NO_CACHE)
  if(NOT SYMNET_TORCH_INCLUDE OR NOT SYMNET_TORCH_CPU)
    message(FATAL_ERROR "Found no torch 2.11 or later; pass -DTORCH_ROOT=<the folder with its include/ and lib/>")
  endif()
  add_library(symnet_fast_ops SHARED csrc/ops/schema.cpp csrc/ops/cpu_ops.cpp)
  target_include_directories(symnet_fast_ops SYSTEM PRIVATE "${SYMNET_TORCH_INCLUDE}")
  # The stable ABI of torch 2.10, so that one build loads under every later torch.
  target_compile_definitions(symnet_fast_ops PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
  target_link_libraries(symnet_fast_ops PRIVATE symnet_cpu "${SYMNET_TORCH_CPU}")
  install(TARGETS symnet_fast_ops LIBRARY DESTINATION lib)
endif()

if(SYMNET_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_C NO_EXTRAS csrc/python/module.cpp)
  target_compile_definitions(_C PRIVATE SYMNET_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  target_link_libraries(_C PRIVATE symnet_cpu)
  install(TARGETS _C LIBRARY DESTINATION .)
endif()

if(SYMNET_TESTS)
  add_subdirectory(tests/native)
endif()
