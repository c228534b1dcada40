#include "cpu/rounded/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "cpu/simd.h"

namespace symnet::cpu::rounded {
namespace {

using Row = std::vector<float>;  // one output's weights, padded with zeros to whole cells

// The finest scale at which each weight fits a byte and each 16-bit lane keeps to its budget.
double int8_scale(const Row& row) {
  constexpr int kRoundingInLane = 4;  // half a step for each of its eight weights
  double scale = 0;
  for (size_t cell = 0; cell < row.size(); cell += kCell) {
    double totals[2][2]{};  // by lane and sign
    for (size_t i = 0; i < kCell; ++i) {
      const double size = std::abs(row[cell + i]);
      const double total = totals[i / 2 % 2][row[cell + i] < 0] += size;
      scale = std::max({scale, size / INT8_MAX, total / (kInt8LaneBudget - kRoundingInLane)});
    }
  }
  return scale;
}

// The same for 16 bits and the output's budget. Rounding adds half a step to a weight, and at most doubles it.
double int16_scale(const Row& row) {
  const double rounding = std::min<double>(row.size(), kInt16OutputBudget) / 2;
  double peak = 0, total = 0;
  for (const double weight : row) peak = std::max(peak, std::abs(weight)), total += std::abs(weight);
  return std::max(peak / INT16_MAX, total / (kInt16OutputBudget - rounding));
}

float scale_of(Operand operand, const Row& row) {
  if (operand == Operand::kBf16) return 1;
  if (!std::all_of(row.begin(), row.end(), [](float weight) { return std::isfinite(weight); })) return NAN;
  const float scale = operand == Operand::kInt8 ? int8_scale(row) : int16_scale(row);
  return std::max(scale, std::numeric_limits<float>::min());
}

uint32_t nearest(Operand operand, float weight, float scale) {
  if (operand == Operand::kBf16) return Simd<4>::nearest_bf16(Simd<4>::all(weight))[0];
  return std::isnan(scale) ? 0 : std::lrint(double{weight} / scale);
}

}  // namespace

void round_matrix(Operand operand, const float* weights, int64_t outputs, int64_t inputs, int input_offset,
                  Word* packed) {
  const Matrix matrix = matrix_at(packed, operand, outputs, inputs);
  const int64_t per_word = values_in_word(operand), bits = 32 / per_word;
  std::memset(packed, 0, matrix.panels * matrix.panel_stride * sizeof(Word));
  Row row(matrix.cells * kCell);
  for (int64_t output = 0; output < outputs; ++output) {
    std::copy_n(weights + output * inputs, inputs, row.begin());
    Word* const column = packed + output / kPanel * matrix.panel_stride + output % kPanel;
    const float scale = scale_of(operand, row);
    column[kPanel] = same_bits<uint32_t>(scale);
    for (int64_t input = 0; input < inputs; ++input) {
      const uint32_t value = nearest(operand, row[input], scale);
      column[0] -= input_offset * value;
      column[(kHeaderLines + input / per_word) * kPanel] |= (value & ((1u << bits) - 1)) << (input % per_word * bits);
    }
  }
}

}  // namespace symnet::cpu::rounded
