// The x86 instructions behind the dots, on vectors of any width. tests/native/stand_ins has them in plain C++.
//
// They are assembly because GCC copies and spills the sums around the intrinsics.
#pragma once

#include "cpu/simd.h"

#define SYMNET_BINARY(name, instruction)                            \
  template <typename Words>                                         \
  SYMNET_INLINE Words name(Words x, Words w) {                      \
    Words result;                                                   \
    asm(instruction " %2, %1, %0" : "=v"(result) : "v"(x), "v"(w)); \
    return result;                                                  \
  }

#define SYMNET_ACCUMULATE(name, instruction, registers)                                \
  template <typename Words>                                                            \
  SYMNET_INLINE Words name(Words sums, Words x, Words w) {                             \
    asm(instruction " %2, %1, %0" : "+" registers(sums) : registers(x), registers(w)); \
    return sums;                                                                       \
  }

namespace symnet::cpu::rounded {
namespace {

SYMNET_BINARY(vpaddw, "vpaddw")
SYMNET_BINARY(vpaddd, "vpaddd")
SYMNET_BINARY(vpmaddubsw, "vpmaddubsw")
SYMNET_BINARY(vpmaddwd, "vpmaddwd")
SYMNET_ACCUMULATE(vpdpbusd, "vpdpbusd", "v")
SYMNET_ACCUMULATE(vpdpwssd, "vpdpwssd", "v")
SYMNET_ACCUMULATE(vdpbf16ps, "vdpbf16ps", "v")
// AVX-VNNI's encodings, which reach only 16 registers. The assembler would otherwise choose AVX-512's.
SYMNET_ACCUMULATE(vex_vpdpbusd, "%{vex%} vpdpbusd", "x")
SYMNET_ACCUMULATE(vex_vpdpwssd, "%{vex%} vpdpwssd", "x")

}  // namespace
}  // namespace symnet::cpu::rounded
