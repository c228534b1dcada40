// Dots for product.h on AVX2 and AVX-512 processors that have no VNNI.
#pragma once

#include "cpu/rounded/product.h"
#include "cpu/rounded/x86_instructions.h"

namespace symnet::cpu::rounded {
namespace {

// A whole cell in 16-bit lanes, as kInt8LaneBudget allows: 9 instructions, where widening each word would take 12.
template <int Lanes>
struct PairedInt8 : DotOf<Lanes, Operand::kInt8, 4> {
  using Words = typename VectorTypes<Lanes>::Bits;

  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
    Words cell = vpmaddubsw(x[0], w[0]);
    SYMNET_UNROLL
    for (int k = 1; k < 4; ++k) cell = vpaddw(cell, vpmaddubsw(x[k], w[k]));
    return vpaddd(sums, vpmaddwd(cell, Words{} + 0x00010001));
  }
};

template <int Lanes>
struct PairedInt16 : DotOf<Lanes, Operand::kInt16> {
  using Words = typename VectorTypes<Lanes>::Bits;

  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vpaddd(sums, vpmaddwd(*x, *w)); }
};

}  // namespace
}  // namespace symnet::cpu::rounded
