// The two reductions of a softmax over one attribute's row of pairs. Each reads its inputs once, a vector at a time.
#pragma once

#include "cpu/simd.h"

namespace symnet::cpu {
namespace {

template <int Lanes>
class SoftmaxKernel {
 public:
  static float max_of_sum(const float* x, const float* y, int64_t n) {
    Vec best = S::all(kMinusInfinity);
    for (int64_t i = 0; i < n; i += Lanes) best = S::at_least(best, load_sum(x + i, y + i, n - i));
    return S::reduce(best, [](auto a, auto b) { return b > a ? b : a; });
  }

  static float sum_of_exp(const float* x, const float* y, float offset, float peak, int64_t n) {
    Vec total{};
    for (int64_t i = 0; i < n; i += Lanes) total += exp(load_sum(x + i, y + i, n - i) + offset - peak);
    return S::sum(total);
  }

 private:
  using S = Simd<Lanes>;
  using Vec = typename S::Vec;
  using Bits = typename S::Bits;
  static constexpr float kMinusInfinity = -__builtin_inff();

  static SYMNET_INLINE Vec load_sum(const float* x, const float* y, int64_t count) {
    return S::load_some(x, count, 0) + S::load_some(y, count, kMinusInfinity);
  }

  // exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, for x <= 0. Arguments under -80 count as -80, which no sum
  // containing exp(0) can notice and which keeps slow subnormal numbers out.
  static SYMNET_INLINE Vec exp(Vec x) {
    constexpr float kLog2E = 1.44269504f, kLn2 = 0.693147181f;
    x = S::at_least(x, S::all(-80.0f));
    const Vec rounded = x * kLog2E + kRounder;
    const Vec r = x - (rounded - kRounder) * kLn2;
    Vec series = S::all(1.0f);
    SYMNET_UNROLL
    for (int term = 7; term > 0; --term) series = series * (r * (1.0f / term)) + 1.0f;
    return series * (Vec)(((Bits)rounded + 127) << 23);
  }
};

}  // namespace
}  // namespace symnet::cpu
