// Vectors of floats in the compiler's own notation (GCC and Clang), so that one source serves AVX2, AVX-512 and NEON.
//
// This header and those built on it are compiled several times with different instruction sets. All of their code has
// internal linkage and calls no standard template: the linker could otherwise hand an AVX-512 copy to an older CPU.
#pragma once

#include <cstdint>

#define SYMNET_INLINE inline __attribute__((always_inline))
#define SYMNET_UNROLL _Pragma("GCC unroll 16")

namespace symnet::cpu {
namespace {

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Apart from Simd, because GCC takes these types for scalars inside the template that declares them.
template <int Lanes>
struct VectorTypes {
  typedef float Vec __attribute__((vector_size(4 * Lanes)));
  typedef uint32_t Bits __attribute__((vector_size(4 * Lanes)));
};

template <int Lanes>
struct Simd {
  using Vec = typename VectorTypes<Lanes>::Vec;
  using Bits = typename VectorTypes<Lanes>::Bits;

  static SYMNET_INLINE Vec all(float x) { return x - Vec{}; }
  static SYMNET_INLINE Vec load(const float* p) {
    Vec v;
    __builtin_memcpy(&v, p, sizeof v);
    return v;
  }
  static SYMNET_INLINE void store(float* p, Vec v) { __builtin_memcpy(p, &v, sizeof v); }

  // Reads p[0, count) and nothing beyond; `count` may exceed the vector or be negative.
  static SYMNET_INLINE Vec load_some(const float* p, int64_t count, float filler) {
    if (count >= Lanes) return load(p);
    Vec v = all(filler);
    for (int64_t i = 0; i < count; ++i) v[i] = p[i];
    return v;
  }

  // Keeps a NaN in v, which a hardware maximum with the operands swapped would drop.
  static SYMNET_INLINE Vec at_least(Vec v, Vec floor) { return floor > v ? floor : v; }

  static SYMNET_INLINE float sum(Vec v) {
    float total = 0;
    for (int i = 0; i < Lanes; ++i) total += v[i];
    return total;
  }
};

}  // namespace
}  // namespace symnet::cpu
