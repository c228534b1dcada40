// The step that both passes of resizing share: a weighted sum of lines of bytes, in fixed point.
//
// A vector holds neighbouring bytes of a line, widened to 32 bits. Four vectors are summed at once, over all the lines.
#pragma once

#include "cpu/resize.h"
#include "cpu/simd.h"

namespace symnet::cpu {
namespace {

template <int Lanes>
class BlendKernel {
 public:
  static void run(const uint8_t* lines, int64_t length, const int32_t* weights, int64_t count, uint8_t* blended) {
    static_assert(kBlendedAtOnce % (kVectors * Lanes) == 0);
    for (int64_t start = 0; start < length; start += kVectors * Lanes) {
      Ints sums[kVectors];
      SYMNET_UNROLL
      for (Ints& sum : sums) sum = Ints{} + (1 << (kWeightBits - 1));  // which rounds the shift below
      for (int64_t line = 0; line < count; ++line) {
        SYMNET_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[v] += S::load_bytes(lines + line * length + start + v * Lanes) * weights[line];
      }
      SYMNET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Ints level = sums[v] >> kWeightBits, positive = level > 0 ? level : 0;
        S::store_low_bytes(blended + start + v * Lanes, (typename S::Bits)(positive < 255 ? positive : 255));
      }
    }
  }

 private:
  using S = Simd<Lanes>;
  using Ints = typename S::Ints;
  static constexpr int kVectors = 4;
};

}  // namespace
}  // namespace symnet::cpu
