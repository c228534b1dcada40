// The operands of the int8 and bf16 kernels. Their layout and values are the same for every instruction set.
//
// Everything is stored in 32-bit words, each holding 4 bytes or 2 16-bit values of consecutive inputs, because the
// processors' dot products add up one word's products in each lane. A cell is the words of 16 inputs.
//
//   a matrix   [panels of 16 outputs][2 + words][16]    line 0 starts the sums, and line 1 has the outputs' scales
//   its input  [blocks of rows][cells][rows of a block][words of a cell]
//   its sums   [rows][16 * panels]                      int32, or float for bf16
//
// Integers stand for value / scale, with a scale for each output of a matrix and for each row of its input.
#pragma once

#include <cstdint>

#include "cpu/layout.h"

namespace symnet::cpu::rounded {

typedef uint32_t Word __attribute__((may_alias));

enum class Operand { kInt8, kInt16, kBf16 };

constexpr int64_t kCell = 16, kHeaderLines = 2;

// Static for the reason that ceil_div is.
static constexpr int64_t values_in_word(Operand operand) { return operand == Operand::kInt8 ? 4 : 2; }
static constexpr int64_t words_in_cell(Operand operand) { return kCell / values_in_word(operand); }

// int8 inputs run from 0 to 127, so instructions may take them as signed or unsigned. Signed rows are offset, which the
// matrix's first line takes away again.
constexpr int kInt8InputTop = 127, kInt8InputOffset = 64;
// Without VNNI, bytes are multiplied into 16-bit lanes: one for the first two inputs of a word, one for the other two.
// The positive weights that a lane meets in a cell add up to at most this, and so do the negative ones. A whole cell
// can therefore be summed before it is widened, and no sum saturates.
constexpr int kInt8LaneBudget = INT16_MAX / kInt8InputTop;

// int16 inputs run from -4095 to 4095, and the magnitudes of an output's weights add up to at most the budget.
constexpr int kInt16InputTop = 4095;
constexpr int kInt16OutputBudget = INT32_MAX / kInt16InputTop;

struct Matrix {
  const Word* data;
  int64_t panels, cells;
  int64_t panel_stride;  // in words
};

static constexpr int64_t panel_lines(Operand operand, int64_t inputs) {
  return kHeaderLines + ceil_div(inputs, kCell) * words_in_cell(operand);
}
static constexpr Matrix matrix_at(const Word* data, Operand operand, int64_t outputs, int64_t inputs) {
  return {data, panels(outputs), ceil_div(inputs, kCell), panel_lines(operand, inputs) * kPanel};
}
static constexpr Matrix some_panels(const Matrix& matrix, int64_t first, int64_t count) {
  return {matrix.data + first * matrix.panel_stride, count, matrix.cells, matrix.panel_stride};
}

// The part that differs between instruction sets: sums = input x matrix, for one kind of operand.
struct Product {
  int64_t block_rows;
  void (*multiply)(const Word* input, int64_t rows, const Matrix& matrix, Word* sums);
};

struct Products {
  const Product *int8, *int16, *bf16;
};

// Every Product's block_rows divides it. Few enough for a tile's sums to stay in the L2 cache beside both matrices.
constexpr int64_t kTileRows = 48;

// A thread's working memory for one tile.
struct Scratch {
  float* rows;  // two, before they are rounded
  Word *input, *sums;
};

// y = ((x - centre) * input_scale) x matrix + bias, in int16.
struct Layer {
  int64_t inputs, outputs;
  const float* input_scale;  // each input's weight in the layer, so that rounding treats them alike
  Matrix matrix;
  const float* bias;
  const float* centre = nullptr;  // of the inputs, if they have one
};

struct LayerTile {
  Layer layer;
  bool relu;
  const float* x;  // [rows, inputs]
  int64_t rows;
  float* y;
  int64_t y_stride;
};

// One of the two networks. In int8, W1 (f * gate[a]) is split into W1 (f * mean gate), which a Layer computes once for
// each image, and the much smaller W1 (f * (gate[a] - mean gate)). Only that remainder is rounded to bytes.
struct Network {
  const float *gate, *shift, *bias;  // as in cpu/layout.h; in int8, the gate is the remainder
  Matrix w1, w2;
};

struct TransformTile {
  Shape shape;
  Network network;
  GridRows rows;
  const float* mean_term;  // int8 only: Hp values for each image
  int64_t mean_term_stride;
};

// What tile_kernel.h compiles once for each width of vector.
struct TileKernels {
  void (*int8)(const TransformTile& tile, const Product& product, const Scratch& scratch);
  void (*bf16)(const TransformTile& tile, const Product& product, const Scratch& scratch);
  void (*layer)(const LayerTile& tile, const Product& product, const Scratch& scratch);
};

}  // namespace symnet::cpu::rounded
