// The blocks of the fp32 kernel for AVX2, with a dot product in place of its multiply-add.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/product.h"
#include "cpu/rounded/x86_instructions.h"

namespace symnet::cpu::rounded {
namespace {

struct VexInt8 : DotOf<8, Operand::kInt8> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vex_vpdpbusd(sums, *x, *w); }
};

struct VexInt16 : DotOf<8, Operand::kInt16> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vex_vpdpwssd(sums, *x, *w); }
};

}  // namespace

const Product kAvxVnniInt8 = product<VexInt8, 6, 1>();
const Product kAvxVnniInt16 = product<VexInt16, 6, 1>();

}  // namespace symnet::cpu::rounded
