# The library symnet_cpu. Each instruction set's files get their own flags, and csrc/cpu/isa.cpp chooses at run time.
include(CheckCXXSourceCompiles)

add_library(symnet_cpu STATIC
  csrc/cpu/isa.cpp csrc/cpu/packed.cpp csrc/cpu/top_pairs.cpp csrc/cpu/transform.cpp
  csrc/cpu/rounded/layer.cpp csrc/cpu/rounded/matrix.cpp csrc/cpu/rounded/self_check.cpp csrc/cpu/rounded/transform.cpp)
target_link_libraries(symnet_cpu PUBLIC symnet_common Threads::Threads)
# No -ffast-math: a NaN must reach its row's result.
target_compile_options(symnet_cpu PRIVATE -fno-math-errno)

function(add_cpu_source file)
  target_sources(symnet_cpu PRIVATE csrc/cpu/${file})
  set_source_files_properties(csrc/cpu/${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

# The fp32 kernels fuse their multiply-adds. The rounded ones must not, to give the same bits on every processor.
function(add_vector_width name)
  add_cpu_source(isa_${name}.cpp ${ARGN} -ffp-contract=fast)
  add_cpu_source(rounded/isa_${name}.cpp ${ARGN} -ffp-contract=off)
endfunction()

add_cpu_source(logits.cpp -ffp-contract=off)
add_cpu_source(resize.cpp -ffp-contract=off)

# An older compiler or assembler builds the package without these.
function(add_dot_product name instruction)
  string(TOUPPER SYMNET_${name} definition)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_cxx_source_compiles("int main() { asm(\"${instruction}\"); }" ${definition})
  if(${definition})
    add_cpu_source(rounded/isa_${name}.cpp ${ARGN})
    target_compile_definitions(symnet_cpu PRIVATE ${definition})
  endif()
endfunction()

add_vector_width(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_compile_definitions(symnet_cpu PRIVATE SYMNET_X86)
  add_vector_width(avx2 -mavx2 -mfma)
  add_vector_width(avx512 -mavx512f -mavx512bw -mfma)
  add_dot_product(avx_vnni "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" -mavxvnni -mavx2)
  add_dot_product(avx512_vnni "vpdpbusd %zmm0, %zmm0, %zmm0" -mavx512vnni -mavx512f)
  add_dot_product(avx512_bf16 "vdpbf16ps %zmm0, %zmm0, %zmm0" -mavx512bf16 -mavx512f)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_dot_product(arm_dot "sdot v0.4s, v0.16b, v0.16b" -march=armv8.2-a+dotprod)
  add_dot_product(arm_bf16 "bfdot v0.4s, v0.8h, v0.8h" -march=armv8.2-a+bf16)
endif()
