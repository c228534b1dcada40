// The blocks of the fp32 kernel for AVX-512, with a dot product in place of its multiply-add.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/product.h"
#include "cpu/rounded/x86_instructions.h"

namespace symnet::cpu::rounded {
namespace {

struct Bf16 : DotOf<16, Operand::kBf16> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) { return vdpbf16ps(sums, *x, *w); }
};

}  // namespace

const Product kAvx512NativeBf16 = product<Bf16, 12, 2>();

}  // namespace symnet::cpu::rounded
