// The matrix product of every rounded kernel. An instruction set supplies only a Dot:
//
//   kLanes     words in a vector
//   kOperand   what a word holds
//   kRun       how many consecutive words one step takes
//   add        sums + the products of a step's inputs and weights, added up within each lane
//
// Tiling. `Panels` panels of weights stay in the L1 cache while the rows pass over them in blocks of `Rows`. A block's
// Rows x (16 * Panels) sums stay in registers, and each word of input is broadcast against a line of weights.
//
// Memory. layout.h describes the input, the matrix and the sums. A block reads its input and weights front to back.
#pragma once

#include "cpu/rounded/layout.h"
#include "cpu/simd.h"

namespace symnet::cpu::rounded {
namespace {

template <typename Dot, int Rows, int Panels>
class BlockedProduct {
 public:
  static void multiply(const Word* input, int64_t rows, const Matrix& matrix, Word* sums) {
    int64_t panel = 0;
    for (; panel + Panels <= matrix.panels; panel += Panels) pass_rows<Panels>(input, rows, matrix, panel, sums);
    for (; panel < matrix.panels; ++panel) pass_rows<1>(input, rows, matrix, panel, sums);
  }

 private:
  using S = Simd<Dot::kLanes>;
  using Words = typename S::Bits;
  static constexpr int kVectors = kPanel / Dot::kLanes;  // in one line of a panel
  static constexpr int kCellWords = words_in_cell(Dot::kOperand);
  static constexpr int kFewRows = (Rows + 2) / 3;  // a last, partial block is done this many at a time
  static_assert(kTileRows % Rows == 0 && kCellWords % Dot::kRun == 0);

  template <int P>
  static void pass_rows(const Word* input, int64_t rows, const Matrix& matrix, int64_t panel, Word* sums) {
    const Word* weights = matrix.data + panel * matrix.panel_stride;
    const int64_t blocks = rows / Rows, stride = matrix.panels * kPanel;
    sums += panel * kPanel;
    for (int64_t block = 0; block < blocks; ++block) {
      multiply_block<Rows, P>(input, weights, matrix, sums + block * Rows * stride);
      input += matrix.cells * Rows * kCellWords;
    }
    int64_t row = blocks * Rows;
    for (; row + kFewRows <= rows; row += kFewRows, input += kFewRows * kCellWords) {
      multiply_block<kFewRows, P>(input, weights, matrix, sums + row * stride);
    }
    for (; row < rows; ++row, input += kCellWords) multiply_block<1, P>(input, weights, matrix, sums + row * stride);
  }

  // R rows by P panels. Every loop over `sums` is unrolled, which is what keeps them in registers.
  template <int R, int P>
  static __attribute__((noinline)) void multiply_block(const Word* input, const Word* weights, const Matrix& matrix,
                                                       Word* out) {
    constexpr int V = P * kVectors;
    const int64_t panel_stride = matrix.panel_stride, out_stride = matrix.panels * kPanel;
    Words sums[R][V];
    SYMNET_UNROLL
    for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = line_part(weights, panel_stride, i % V);
    weights += kHeaderLines * kPanel;

    const Word* const end = input + matrix.cells * Rows * kCellWords;
    do {
      SYMNET_UNROLL
      for (int word = 0; word < kCellWords; word += Dot::kRun) {
        accumulate(sums, input + word, weights + word * kPanel, panel_stride);
      }
      input += Rows * kCellWords, weights += kCellWords * kPanel;
    } while (input != end);

    SYMNET_UNROLL
    for (int i = 0; i < R * V; ++i) S::store_bits(out + i / V * out_stride + i % V * Dot::kLanes, sums[i / V][i % V]);
  }

  template <int R, int V>
  static SYMNET_INLINE void accumulate(Words (&sums)[R][V], const Word* input, const Word* weights, int64_t stride) {
    constexpr int kRun = Dot::kRun;
    Words w[V][kRun];
    SYMNET_UNROLL
    for (int i = 0; i < V * kRun; ++i) w[i / kRun][i % kRun] = line_part(weights + i % kRun * kPanel, stride, i / kRun);
    SYMNET_UNROLL
    for (int r = 0; r < R; ++r) {
      Words x[kRun];
      SYMNET_UNROLL
      for (int k = 0; k < kRun; ++k) x[k] = Words{} + input[r * kCellWords + k];
      SYMNET_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] = Dot::add(sums[r][v], x, w[v]);
    }
  }

  static SYMNET_INLINE Words line_part(const Word* line, int64_t panel_stride, int v) {
    return S::load_bits(line + v / kVectors * panel_stride + v % kVectors * Dot::kLanes);
  }
};

template <typename Dot, int Rows, int Panels>
constexpr Product product() {
  return {Rows, BlockedProduct<Dot, Rows, Panels>::multiply};
}

template <int Lanes, Operand Holds, int Run = 1>
struct DotOf {
  static constexpr int kLanes = Lanes, kRun = Run;
  static constexpr Operand kOperand = Holds;
  using Words = typename VectorTypes<Lanes>::Bits;
};

}  // namespace
}  // namespace symnet::cpu::rounded
