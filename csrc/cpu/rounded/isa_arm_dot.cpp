// 32 registers of 4 words: 6 rows x 16 columns take 24, a line of weights 4 and the broadcast input 1.
#include <arm_neon.h>

#include "cpu/rounded/builds.h"
#include "cpu/rounded/product.h"

namespace symnet::cpu::rounded {
namespace {

struct Int8 : DotOf<4, Operand::kInt8> {
  static SYMNET_INLINE Words add(Words sums, const Words* x, const Words* w) {
    return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)*x, (int8x16_t)*w);
  }
};

}  // namespace

const Product kArmDotInt8 = product<Int8, 6, 1>();

}  // namespace symnet::cpu::rounded
