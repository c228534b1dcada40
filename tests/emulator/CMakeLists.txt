# With -DSYMNET_CUDA=EMULATED, the CUDA sources are compiled as plain C++ against this folder. See README.md.
set(kernels ${SYMNET_CUDA_SOURCES} ${SYMNET_WGMMA_SOURCE})
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-xc++;-include;cuda_runtime.h;-Wno-unknown-pragmas;-fno-strict-aliasing;-O1")
# These switch stacks and check their own accesses, and they are most of the running time.
set_source_files_properties(block.cpp instructions.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")

add_library(symnet_cuda STATIC ${kernels} ${SYMNET_CUDA_HOST_SOURCES} block.cpp instructions.cpp runtime.cpp)
target_include_directories(symnet_cuda BEFORE PUBLIC include)
target_link_libraries(symnet_cuda PUBLIC symnet_common Threads::Threads)
target_compile_definitions(symnet_cuda PRIVATE SYMNET_HAS_WGMMA SYMNET_OLDEST_GPU=80)
target_compile_options(symnet_cuda PRIVATE --param=asan-stack=0)  # the sanitizer does not know the threads' stacks

add_library(emulated_torch_cuda STATIC torch_cuda.cpp)
set(SYMNET_TORCH_CUDA emulated_torch_cuda PARENT_SCOPE)
set(SYMNET_CUDA_COMPILER emulator PARENT_SCOPE)
set(SYMNET_CUDA_BUILT_FOR 80,90 PARENT_SCOPE)
