// Turns rows of floats into a product's input, laid out as layout.h says.
//
// An integer row's scale depends on its largest value, so the row is first made as floats in the L1 cache. Its peak
// takes a long chain of instructions, so the row is rounded only after the next one has been made.
#pragma once

#include "cpu/rounded/layout.h"
#include "cpu/simd.h"

namespace symnet::cpu::rounded {
namespace {

// Calls visit(cell, part) for each vector of a row.
template <int Lanes, typename Visit>
SYMNET_INLINE void for_each_vector(int64_t cells, const Visit& visit) {
  _Pragma("GCC unroll 2") for (int64_t cell = 0; cell < cells; ++cell) {
    SYMNET_UNROLL
    for (int part = 0; part < kCell / Lanes; ++part) visit(cell, part);
  }
}

// Without `Signed`, no value may be negative or -0.
template <int Lanes, Operand Holds, bool Signed>
class RowRounder {
 public:
  // `scales` receives one for each row.
  RowRounder(const Product& product, const Scratch& scratch, int64_t cells, float* scales)
      : cells_(cells),
        block_rows_(product.block_rows),
        place_(scratch.input),
        making_(scratch.rows),
        waiting_(scratch.rows + cells * kCell),
        scales_(scales) {}

  // The next row is values(cell, column) for each vector's first column.
  template <typename Values>
  SYMNET_INLINE void add(const Values& values) {
    if constexpr (Holds == Operand::kBf16) {
      *scales_++ = 1;
      store([&](int64_t cell, int64_t at) { return S::nearest_bf16(values(cell, at)); });
    } else {
      const float peak = make_and_find_peak(values);
      finish();
      *scales_++ = peak * (1 / kTop);
      steps_ = kTop / peak, is_waiting_ = true;
      float* const made = making_;
      making_ = waiting_, waiting_ = made;
    }
  }

  // Call it after the last row.
  SYMNET_INLINE void finish() {
    if (!is_waiting_) return;
    store([this](int64_t, int64_t at) { return (Bits)(S::load(waiting_ + at) * steps_ + (kRounder + kOffset)); });
  }

 private:
  using S = Simd<Lanes>;
  using Vec = typename S::Vec;
  using Bits = typename S::Bits;
  static constexpr int64_t kCellWords = words_in_cell(Holds);
  static constexpr int kOffset = Holds == Operand::kInt8 && Signed ? kInt8InputOffset : 0;
  static constexpr float kTop = Holds == Operand::kInt8 ? kInt8InputTop - kOffset : kInt16InputTop;

  // The largest magnitude. If any value is not finite it is NaN, which the row's scale then passes on to every output.
  template <typename Values>
  SYMNET_INLINE float make_and_find_peak(const Values& values) {
    constexpr float kLeastPeak = 0x1p-100f;  // so that its inverse is finite
    // As integers, magnitudes keep their order, and a NaN is the largest.
    const auto larger = [](auto a, auto b) { return a > b ? a : b; };
    Bits peaks = (Bits)S::all(kLeastPeak);
    for_each_vector<Lanes>(cells_, [&](int64_t cell, int part) {
      const Vec x = values(cell, cell * kCell + part * Lanes);
      S::store(making_ + cell * kCell + part * Lanes, x);
      peaks = larger(peaks, Signed ? (Bits)x & 0x7fffffff : (Bits)x);
    });
    const float peak = same_bits<float>(S::reduce(peaks, larger));
    return peak < __builtin_inff() ? peak : __builtin_nanf("");
  }

  template <typename LowBits>
  SYMNET_INLINE void store(const LowBits& low_bits) {
    const int64_t cell_stride = block_rows_ * kCellWords;
    for_each_vector<Lanes>(cells_, [&](int64_t cell, int part) {
      Word* const words = place_ + cell * cell_stride + part * Lanes / values_in_word(Holds);
      const Bits bits = low_bits(cell, cell * kCell + part * Lanes);
      Holds == Operand::kInt8 ? S::store_low_bytes(words, bits) : S::store_low_halves(words, bits);
    });
    place_ += kCellWords;
    if (++row_in_block_ == block_rows_) row_in_block_ = 0, place_ += (cells_ - 1) * cell_stride;
  }

  const int64_t cells_, block_rows_;
  int64_t row_in_block_ = 0;
  Word* place_;  // of the first cell of the next row to be stored
  float *making_, *waiting_, *scales_;
  float steps_ = 0;  // of the waiting row, for each unit of value
  bool is_waiting_ = false;
};

}  // namespace
}  // namespace symnet::cpu::rounded
