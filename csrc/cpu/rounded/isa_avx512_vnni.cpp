// The blocks of the fp32 kernel for AVX-512, with a dot product in place of its multiply-add.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/product.h"
#include "cpu/rounded/x86_instructions.h"

namespace symnet::cpu::rounded {
namespace {

struct Int8 : DotOf<16, Operand::kInt8> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vpdpbusd(sums, *x, *w); }
};

struct Int16 : DotOf<16, Operand::kInt16> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vpdpwssd(sums, *x, *w); }
};

}  // namespace

const Product kAvx512VnniInt8 = product<Int8, 12, 2>();
const Product kAvx512VnniInt16 = product<Int16, 12, 2>();

}  // namespace symnet::cpu::rounded
