add_executable(check_kernels check_kernels.cpp stand_ins/isas.cpp)
target_link_libraries(check_kernels PRIVATE symnet_cpu)
target_include_directories(check_kernels BEFORE PRIVATE stand_ins)
# Vectors wider than the processor's draw a note about calling conventions, which internal functions need not follow.
set_source_files_properties(stand_ins/isas.cpp PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O0;-ffp-contract=off")

if(TARGET symnet_cuda)
  add_executable(check_cuda check_cuda.cpp)
  target_link_libraries(check_cuda PRIVATE symnet_cuda)
endif()
