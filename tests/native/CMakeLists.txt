add_executable(check_kernels check_kernels.cpp wide_blocks.cpp)
target_link_libraries(check_kernels PRIVATE symnet_cpu)
# Vectors wider than the processor's draw a note about calling conventions, which internal functions need not follow.
set_source_files_properties(wide_blocks.cpp PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O1")

if(TARGET symnet_cuda)
  add_executable(check_cuda check_cuda.cpp)
  target_link_libraries(check_cuda PRIVATE symnet_cuda)
endif()
