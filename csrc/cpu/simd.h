// Vectors of floats in the compiler's own notation (GCC and Clang), so that one source serves AVX2, AVX-512 and NEON.
//
// This header and those built on it are compiled several times with different instruction sets. All of their code has
// internal linkage and calls no standard template: the linker could otherwise hand an AVX-512 copy to an older CPU.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define SYMNET_INLINE inline __attribute__((always_inline))
#define SYMNET_FLATTEN __attribute__((flatten, noinline))  // one function, with all that it calls inside
#define SYMNET_UNROLL _Pragma("GCC unroll 32")

namespace symnet::cpu {
namespace {

constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Apart from Simd, because GCC takes these types for scalars inside the template that declares them.
template <int Lanes>
struct VectorTypes {
  typedef float Vec __attribute__((vector_size(4 * Lanes)));
  typedef uint32_t Bits __attribute__((vector_size(4 * Lanes)));
  typedef int32_t Ints __attribute__((vector_size(4 * Lanes)));
  typedef uint16_t Halves __attribute__((vector_size(4 * Lanes)));
  typedef int16_t SignedHalves __attribute__((vector_size(4 * Lanes)));
  typedef uint16_t LowHalves __attribute__((vector_size(2 * Lanes)));
  typedef uint8_t LowBytes __attribute__((vector_size(Lanes)));
};

template <int Lanes>
struct Simd {
  using Vec = typename VectorTypes<Lanes>::Vec;
  using Bits = typename VectorTypes<Lanes>::Bits;
  using Ints = typename VectorTypes<Lanes>::Ints;

  static SYMNET_INLINE Vec all(float x) { return x - Vec{}; }
  static SYMNET_INLINE Vec load(const float* p) {
    Vec v;
    __builtin_memcpy(&v, p, sizeof v);
    return v;
  }
  static SYMNET_INLINE void store(float* p, Vec v) { __builtin_memcpy(p, &v, sizeof v); }
  static SYMNET_INLINE Bits load_bits(const void* p) {
    Bits v;
    __builtin_memcpy(&v, p, sizeof v);
    return v;
  }
  static SYMNET_INLINE void store_bits(void* p, Bits v) { __builtin_memcpy(p, &v, sizeof v); }

  // One byte to each lane.
  static SYMNET_INLINE Ints load_bytes(const uint8_t* p) {
#ifdef __AVX512F__
    if constexpr (Lanes == 16) return (Ints)_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i*)p));
#endif
#ifdef __AVX2__
    if constexpr (Lanes == 8) return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)p));
#endif
    typename VectorTypes<Lanes>::LowBytes bytes;
    __builtin_memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, Ints);
  }

  // Reads p[0, count) and nothing beyond; `count` may exceed the vector or be negative.
  static SYMNET_INLINE Vec load_some(const float* p, int64_t count, float filler) {
    if (__builtin_expect(count >= Lanes, true)) return load(p);
    Vec v = all(filler);
    if (count <= 0) return v;
#ifdef __AVX512F__
    if constexpr (Lanes == 16) return _mm512_mask_loadu_ps(v, (1u << count) - 1, p);
#endif
#ifdef __AVX2__
    if constexpr (Lanes == 8) {
      const Ints wanted = Ints{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
      return wanted ? (Vec)_mm256_maskload_ps(p, (__m256i)wanted) : v;
    }
#endif
    for (int64_t i = 0; i < count; ++i) v[i] = p[i];
    return v;
  }

  static SYMNET_INLINE void store_some(float* p, int64_t count, Vec v) {
    if (__builtin_expect(count >= Lanes, true)) return store(p, v);
    for (int64_t i = 0; i < count; ++i) p[i] = v[i];
  }

  // Stores the lowest 16 or 8 bits of each lane, side by side. GCC finds no short way to do that on x86.
  static SYMNET_INLINE void store_low_halves(void* p, Bits v) {
#ifdef __AVX2__
    if constexpr (Lanes == 8) {
      const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0d0c090805040100));
      return _mm_storeu_si128(static_cast<__m128i*>(p), _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 8)));
    }
#endif
    const auto low = __builtin_convertvector(v, typename VectorTypes<Lanes>::LowHalves);
    __builtin_memcpy(p, &low, sizeof low);
  }
  static SYMNET_INLINE void store_low_bytes(void* p, Bits v) {
#ifdef __AVX512F__
    if constexpr (Lanes == 16)
      return _mm_storeu_si128(static_cast<__m128i*>(p), _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)v));
#endif
#ifdef __AVX2__
    if constexpr (Lanes == 8) {
      const __m256i bytes = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
      const __m256i joined = _mm256_permutevar8x32_epi32(bytes, _mm256_set1_epi64x(int64_t{4} << 32));
      return _mm_storel_epi64(static_cast<__m128i*>(p), _mm256_castsi256_si128(joined));
    }
#endif
    const auto halves = __builtin_convertvector(v, typename VectorTypes<Lanes>::LowHalves);
    const auto low = __builtin_convertvector(halves, typename VectorTypes<Lanes>::LowBytes);
    __builtin_memcpy(p, &low, sizeof low);
  }

  // In the low half of each lane; ties go to even. A NaN is not rounded, which could carry its bits over into a zero.
  static SYMNET_INLINE Bits nearest_bf16(Vec x) {
    const Bits bits = (Bits)x;
    return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) >> 16;
  }

  // Keeps a NaN in v, which a hardware maximum with the operands swapped would drop.
  static SYMNET_INLINE Vec at_least(Vec v, Vec floor) {
#ifdef __AVX512F__
    if constexpr (Lanes == 16) return _mm512_maskz_max_ps(0xffff, floor, v);
#endif
#ifdef __AVX2__
    if constexpr (Lanes == 8) return _mm256_max_ps(floor, v);
#endif
    return floor > v ? floor : v;
  }

  static SYMNET_INLINE float sum(Vec v) {
    float total = 0;
    for (int i = 0; i < Lanes; ++i) total += v[i];
    return total;
  }

  // Combines the lanes of a Vec or of Bits in a tree: the lower half with the upper, and so on.
  template <typename Combine>
  static SYMNET_INLINE float reduce(Vec v, const Combine& combine) {
    return reduce_to<typename VectorTypes<Lanes / 2>::Vec>(v, combine);
  }
  template <typename Combine>
  static SYMNET_INLINE uint32_t reduce(Bits v, const Combine& combine) {
    return reduce_to<typename VectorTypes<Lanes / 2>::Bits>(v, combine);
  }

 private:
  template <typename Half, typename Whole, typename Combine>
  static SYMNET_INLINE auto reduce_to(Whole v, const Combine& combine) {
    if constexpr (Lanes == 2) {
      return combine(v, Whole{v[1], v[0]})[0];
    } else {
      Half halves[2];
      __builtin_memcpy(halves, &v, sizeof v);
      return Simd<Lanes / 2>::reduce(combine(halves[0], halves[1]), combine);
    }
  }
};

template <typename To, typename From>
SYMNET_INLINE To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace
}  // namespace symnet::cpu
