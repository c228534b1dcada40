# Defines the static library symnet_cuda if the CUDA kernels can be built. If not, SYMNET_NO_CUDA says why.
set(SYMNET_CUDA_HOST_SOURCES ${PROJECT_SOURCE_DIR}/csrc/cuda/device.cpp ${PROJECT_SOURCE_DIR}/csrc/cuda/transform.cpp)
set(SYMNET_CUDA_SOURCES mma_kernel.cu fp32_kernel.cu pack.cu top_pairs.cu)
list(TRANSFORM SYMNET_CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/csrc/cuda/)
set(SYMNET_WGMMA_SOURCE ${PROJECT_SOURCE_DIR}/csrc/cuda/wgmma_kernel.cu)

if(SYMNET_CUDA STREQUAL "EMULATED")
  add_subdirectory(tests/emulator)
  return()
elseif(SYMNET_CUDA STREQUAL "OFF")
  set(SYMNET_NO_CUDA "the build had SYMNET_CUDA=OFF")
  return()
elseif(NOT SYMNET_CUDA MATCHES "^(AUTO|ON)$")
  message(FATAL_ERROR "SYMNET_CUDA must be AUTO, ON or OFF, got '${SYMNET_CUDA}'")
endif()

# Not named `architectures`, which CMake 3.22 would mistake for a variable of its own.
string(REGEX MATCHALL "[^;, ]+" gpus "${SYMNET_CUDA_ARCHITECTURES}")
list(REMOVE_DUPLICATES gpus)
list(SORT gpus COMPARE NATURAL)
if(NOT gpus MATCHES "^([89][0-9];?|[1-9][0-9][0-9](;|$))+$")
  message(FATAL_ERROR
    "SYMNET_CUDA_ARCHITECTURES must list numbers from 80 up, such as 80,90; got '${SYMNET_CUDA_ARCHITECTURES}'")
endif()

# Without the kernels the package still works, so only SYMNET_CUDA=ON makes this fatal.
macro(go_without_cuda reason)
  if(SYMNET_CUDA STREQUAL "ON")
    message(FATAL_ERROR "SYMNET_CUDA is ON, but ${reason}")
  endif()
  message(STATUS "Leaving out the CUDA kernels: ${reason}")
  set(SYMNET_NO_CUDA "${reason}")
endmacro()

# An installed toolkit comes first. NVIDIA's from PyPI lies beside torch, as nvidia/cu13 and so on.
file(GLOB pypi_toolkits "${TORCH_ROOT}/../nvidia/cu[0-9]*")
find_program(SYMNET_NVCC NAMES $ENV{CUDACXX} nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda ${pypi_toolkits} PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  set(SYMNET_NVCC "${CMAKE_CUDA_COMPILER}")
endif()
if(NOT SYMNET_NVCC)
  go_without_cuda("the build found no nvcc")
  return()
endif()

# enable_language stops the build if nvcc is too old or refuses the host compiler, so it is tried first.
file(WRITE ${PROJECT_BINARY_DIR}/probe.cu "static_assert(__CUDACC_VER_MAJOR__ >= 12, \"nvcc 12 or later is needed\");\n")
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
elseif(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER "$ENV{CUDAHOSTCXX}")
endif()
list(GET gpus -1 newest)
execute_process(COMMAND ${SYMNET_NVCC} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++17 -arch=sm_${newest} -c probe.cu
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(failed)
  string(REGEX MATCH "(error|fatal)[^\n]*" first_error "${output}")
  string(REGEX REPLACE "[^A-Za-z0-9_ .,:/=+-]" "" first_error "${first_error}")  # it becomes a C string
  go_without_cuda("nvcc failed a trial compilation: ${first_error}")
  return()
endif()

# PyPI's toolkit keeps its libraries in lib, where its nvcc does not look, and has no libcudart.so for CMake to find.
get_filename_component(libraries "${SYMNET_NVCC}/../../lib" ABSOLUTE)
file(GLOB versioned_runtime "${libraries}/libcudart.so.*")
if(versioned_runtime AND NOT EXISTS "${libraries}/libcudart.so")
  set(ENV{LIBRARY_PATH} "${libraries}:$ENV{LIBRARY_PATH}")
  list(GET versioned_runtime 0 runtime)
  set(CUDA_CUDART "${runtime}" CACHE FILEPATH "The shared CUDA runtime, which nothing here links")
endif()

set(CMAKE_CUDA_COMPILER "${SYMNET_NVCC}")
set(CMAKE_CUDA_ARCHITECTURES OFF)  # the sources set theirs below
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# One PTX serves every architecture, which halves the build. It is kept too, and the driver compiles it for other GPUs.
list(GET gpus 0 oldest)
list(JOIN gpus ",sm_" machine_code)
add_library(symnet_cuda STATIC ${SYMNET_CUDA_SOURCES} ${SYMNET_CUDA_HOST_SOURCES})
set_source_files_properties(${SYMNET_CUDA_SOURCES} PROPERTIES
  COMPILE_OPTIONS "-gencode=arch=compute_${oldest},code=[sm_${machine_code},compute_${oldest}]")
# At its default level, ptxas lifts so many of this kernel's loads that it spills.
set_property(SOURCE csrc/cuda/mma_kernel.cu APPEND PROPERTY COMPILE_OPTIONS -Xptxas=--register-usage-level=3)
target_compile_definitions(symnet_cuda PRIVATE SYMNET_OLDEST_GPU=${oldest})
target_link_libraries(symnet_cuda PUBLIC symnet_common CUDA::cudart_static)

if(90 IN_LIST gpus)
  target_sources(symnet_cuda PRIVATE ${SYMNET_WGMMA_SOURCE})
  set_source_files_properties(${SYMNET_WGMMA_SOURCE} PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  target_compile_definitions(symnet_cuda PRIVATE SYMNET_HAS_WGMMA)
endif()

list(JOIN gpus "," SYMNET_CUDA_BUILT_FOR)
set(SYMNET_CUDA_COMPILER "nvcc ${CMAKE_CUDA_COMPILER_VERSION}")
