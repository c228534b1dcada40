#include "cpu/rounded/self_check.h"

#include <random>
#include <vector>

#include "cpu/simd.h"

namespace symnet::cpu::rounded {
namespace {

struct Range {
  int lowest, highest;
};

// Whole numbers, whose sums are exact in bf16's floats too.
class Operands {
 public:
  explicit Operands(Operand operand) : operand_(operand) {}

  // Fills a word, and returns its values.
  std::vector<int> draw(Range range, uint32_t& word) {
    const int bits = 32 / values_in_word(operand_);
    std::vector<int> values;
    for (int shift = 0; shift < 32; shift += bits) {
      const int value = values.emplace_back(std::uniform_int_distribution(range.lowest, range.highest)(random_));
      word |= (operand_ == Operand::kBf16 ? sum(value) >> 16 : value & ((1 << bits) - 1)) << shift;
    }
    return values;
  }

  uint32_t sum(int value) const { return operand_ == Operand::kBf16 ? same_bits<uint32_t, float>(value) : value; }

 private:
  const Operand operand_;
  std::minstd_rand random_;
};

bool is_exact(const Product& product, Operand operand, Range of_inputs, Range of_weights) {
  constexpr int64_t kCells = 2, kOutputs = 3 * kPanel;  // a pair of panels, and one alone
  const int64_t block = product.block_rows, rows = 2 * block - 1, cell_words = words_in_cell(operand);
  const int64_t lines = panel_lines(operand, kCells * kCell);
  std::vector<uint32_t> input(2 * block * kCells * cell_words), weights(kOutputs * lines), sums(rows * kOutputs);
  const auto weight = [&](int64_t line, int64_t output) -> uint32_t& {
    return weights[(output / kPanel * lines + line) * kPanel + output % kPanel];
  };

  Operands operands(operand);
  std::vector<int> exact(sums.size());
  for (int64_t output = 0; output < kOutputs; ++output) weight(0, output) = operands.sum(output);
  for (size_t i = 0; i < exact.size(); ++i) exact[i] = i % kOutputs;
  for (int64_t word = 0; word < kCells * cell_words; ++word) {
    std::vector<std::vector<int>> w;
    for (int64_t output = 0; output < kOutputs; ++output) {
      w.push_back(operands.draw(of_weights, weight(kHeaderLines + word, output)));
    }
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t cell = (row / block * kCells + word / cell_words) * block + row % block;
      const std::vector<int> x = operands.draw(of_inputs, input[cell * cell_words + word % cell_words]);
      for (int64_t output = 0; output < kOutputs; ++output) {
        for (size_t k = 0; k < x.size(); ++k) exact[row * kOutputs + output] += x[k] * w[output][k];
      }
    }
  }

  product.multiply(input.data(), rows, matrix_at(weights.data(), operand, kOutputs, kCells * kCell), sums.data());
  for (size_t i = 0; i < sums.size(); ++i) {
    if (sums[i] != operands.sum(exact[i])) return false;
  }
  return true;
}

}  // namespace

bool pass_self_check(const Products& products) {
  constexpr int kByte = kInt8LaneBudget / 8, kShort = kInt16OutputBudget / 32;  // of the weights that share a budget
  return is_exact(*products.int8, Operand::kInt8, {0, kInt8InputTop}, {-kByte, kByte}) &&
         is_exact(*products.int16, Operand::kInt16, {-kInt16InputTop, kInt16InputTop}, {-kShort, kShort}) &&
         is_exact(*products.bf16, Operand::kBf16, {-255, 255}, {-255, 255});
}

}  // namespace symnet::cpu::rounded
