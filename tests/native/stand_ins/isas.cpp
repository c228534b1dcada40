#include "isas.h"

#include "cpu/rounded/builds.h"

// Other names than those in the library.
#define kAvx512Kernels kWideKernels
#define kAvx512Tiles kWideTiles
#define kAvx512Int8 kWideInt8
#define kAvx512Int16 kWideInt16
#define kAvx512Bf16 kWideBf16
#define kAvxVnniInt8 kNarrowVnniInt8
#define kAvxVnniInt16 kNarrowVnniInt16
#define kAvx512VnniInt8 kWideVnniInt8
#define kAvx512VnniInt16 kWideVnniInt16
#define kAvx512NativeBf16 kWideNativeBf16

namespace symnet::cpu {
extern const VectorKernels kWideKernels;
}

#include "cpu/isa_avx512.cpp"
#include "cpu/rounded/isa_avx512.cpp"
#include "cpu/rounded/isa_avx512_bf16.cpp"
#include "cpu/rounded/isa_avx512_vnni.cpp"
#include "cpu/rounded/isa_avx_vnni.cpp"

std::vector<symnet::cpu::Isa> stand_in_isas() {
  using namespace symnet::cpu;
  using namespace symnet::cpu::rounded;
  const auto isa = [](const char* name, const Products& products, const char* only_adds) {
    return Isa{name, &kWideKernels, &kWideTiles, products, only_adds, true, true};
  };
  return {isa("a stand-in for avx512", {&kWideInt8, &kWideInt16, &kWideBf16}, nullptr),
          isa("a stand-in for avx-vnni", {&kNarrowVnniInt8, &kNarrowVnniInt16, &kWideBf16}, "int8"),
          isa("a stand-in for avx512-vnni", {&kWideVnniInt8, &kWideVnniInt16, &kWideBf16}, "int8"),
          isa("a stand-in for avx512-bf16", {&kWideVnniInt8, &kWideVnniInt16, &kWideNativeBf16}, "bf16")};
}
