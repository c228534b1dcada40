// 32 registers of 4 words: 6 rows x 16 columns take 24, a line of weights 4 and the broadcast input 1.
#include <arm_neon.h>

#include "cpu/rounded/builds.h"
#include "cpu/rounded/product.h"

namespace symnet::cpu::rounded {
namespace {

struct Bf16 : DotOf<4, Operand::kBf16> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
    return (Words)vbfdotq_f32((float32x4_t)sums, same_bits<bfloat16x8_t>(*x), same_bits<bfloat16x8_t>(*w));
  }
};

}  // namespace

const Product kArmNativeBf16 = product<Bf16, 6, 1>();

}  // namespace symnet::cpu::rounded
