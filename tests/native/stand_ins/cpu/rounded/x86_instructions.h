// Takes the place of csrc/cpu/rounded/x86_instructions.h: each instruction in plain C++, as Intel's manual defines it.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/simd.h"

namespace symnet::cpu::rounded {
namespace {

// Applies `of_lane` to the 32-bit lanes of its arguments.
template <typename OfLane, typename Words, typename... Others>
Words by_lane(OfLane of_lane, Words first, Others... others) {
  for (size_t i = 0; i < sizeof(Words) / 4; ++i) first[i] = of_lane(first[i], others[i]...);
  return first;
}

inline int byte_product(uint32_t x, uint32_t w, int i) { return uint8_t(x >> 8 * i) * int8_t(w >> 8 * i); }
inline uint32_t half_product(uint32_t x, uint32_t w, int i) { return int16_t(x >> 16 * i) * int16_t(w >> 16 * i); }
inline uint32_t joined(uint32_t low, uint32_t high) { return (low & 0xffff) | high << 16; }
inline float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x; }

template <typename Words>
Words vpaddw(Words a, Words b) {
  return by_lane([](uint32_t a, uint32_t b) { return joined(a + b, (a >> 16) + (b >> 16)); }, a, b);
}

template <typename Words>
Words vpaddd(Words a, Words b) {
  return a + b;
}

template <typename Words>
Words vpmaddubsw(Words x, Words w) {
  const auto of_lane = [](uint32_t x, uint32_t w) {
    const auto pair = [=](int i) {
      return std::clamp(byte_product(x, w, i) + byte_product(x, w, i + 1), -32768, 32767);
    };
    return joined(pair(0), pair(2));
  };
  return by_lane(of_lane, x, w);
}

template <typename Words>
Words vpmaddwd(Words x, Words w) {
  return by_lane([](uint32_t x, uint32_t w) { return half_product(x, w, 0) + half_product(x, w, 1); }, x, w);
}

template <typename Words>
Words vpdpbusd(Words sums, Words x, Words w) {
  const auto of_lane = [](uint32_t sum, uint32_t x, uint32_t w) {
    for (int i = 0; i < 4; ++i) sum += byte_product(x, w, i);
    return sum;
  };
  return by_lane(of_lane, sums, x, w);
}

template <typename Words>
Words vpdpwssd(Words sums, Words x, Words w) {
  return sums + vpmaddwd(x, w);
}

template <typename Words>
Words vdpbf16ps(Words sums, Words x, Words w) {
  const auto of_lane = [](uint32_t sum, uint32_t x, uint32_t w) {
    const auto value = [](uint32_t bits) { return flushed(same_bits<float>(bits)); };
    const float with_upper = flushed(std::fma(value(x & 0xffff0000), value(w & 0xffff0000), value(sum)));
    return same_bits<uint32_t>(flushed(std::fma(value(x << 16), value(w << 16), with_upper)));
  };
  return by_lane(of_lane, sums, x, w);
}

#define vex_vpdpbusd vpdpbusd
#define vex_vpdpwssd vpdpwssd

}  // namespace
}  // namespace symnet::cpu::rounded
