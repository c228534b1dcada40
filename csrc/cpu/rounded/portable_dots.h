// Dots for product.h that need no special instruction.
#pragma once

#include "cpu/rounded/product.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace symnet::cpu::rounded {
namespace {

// A whole cell in 16-bit lanes, as kInt8LaneBudget allows. Unsigned lanes multiply and add as signed ones do.
template <int Lanes>
struct PortableInt8 : DotOf<Lanes, Operand::kInt8, 4> {
  using T = VectorTypes<Lanes>;
  using Words = typename T::Bits;
  using Halves = typename T::Halves;
  using SignedHalves = typename T::SignedHalves;
  using Ints = typename T::Ints;

  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
    Halves cell{};
    SYMNET_UNROLL
    for (int k = 0; k < 4; ++k) {
      cell += ((Halves)x[k] & 0xff) * (Halves)((SignedHalves)((Halves)w[k] << 8) >> 8);
      cell += ((Halves)x[k] >> 8) * (Halves)((SignedHalves)w[k] >> 8);
    }
    return sums + (Words)((Ints)((Words)cell << 16) >> 16) + (Words)((Ints)cell >> 16);
  }
};

template <int Lanes>
struct PortableInt16 : DotOf<Lanes, Operand::kInt16> {
  using Words = typename VectorTypes<Lanes>::Bits;
  using Ints = typename VectorTypes<Lanes>::Ints;

  static SYMNET_INLINE Words upper(Words pairs) { return (Words)((Ints)pairs >> 16); }
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
#ifdef __SSE2__  // which cannot multiply 32-bit lanes
    return sums + (Words)_mm_madd_epi16((__m128i)*x, (__m128i)*w);
#else
    return sums + upper(*x) * upper(*w) + upper(*x << 16) * upper(*w << 16);
#endif
  }
};

// bf16 is the upper half of a float, so this gives bf16's results at no more than fp32's speed.
template <int Lanes>
struct WidenedBf16 : DotOf<Lanes, Operand::kBf16> {
  using Words = typename VectorTypes<Lanes>::Bits;
  using Vec = typename VectorTypes<Lanes>::Vec;

  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
    const Vec with_upper = (Vec)sums + (Vec)(*x & 0xffff0000) * (Vec)(*w & 0xffff0000);
    return (Words)(with_upper + (Vec)(*x << 16) * (Vec)(*w << 16));
  }
};

}  // namespace
}  // namespace symnet::cpu::rounded
