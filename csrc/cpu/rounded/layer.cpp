// A dense layer in int16, for the embedder and the heads. With bytes, their errors would be several times the
// distances'.
#include <algorithm>
#include <cmath>

#include "cpu/rounded/kernels.h"
#include "cpu/rounded/matrix.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace rounded {

Scratch thread_scratch(int64_t most_inputs, int64_t most_outputs) {
  thread_local Workspace workspace;
  const int64_t rows = 2 * padded(most_inputs), input = kTileRows * padded(most_inputs) / 2;
  float* const memory = workspace.floats(rows + input + kTileRows * padded(most_outputs));
  return {memory, reinterpret_cast<Word*>(memory + rows), reinterpret_cast<Word*>(memory + rows + input)};
}

Layer layer_in(const Array* packed) {
  const int64_t inputs = packed[0].dims[0], outputs = packed[2].dims[0];
  const Matrix matrix = matrix_at(packed[1].as<Word>(), Operand::kInt16, outputs, inputs);
  return {inputs, outputs, packed[0].as<float>(), matrix, packed[2].as<float>()};
}

void run_layer(const Isa& isa, const Threads& threads, const Layer& layer, bool relu, const float* x, int64_t rows,
               float* y) {
  if (rows == 0) return;
  // Threads share out the rows. If those are few they share the outputs, so that each reads only part of the matrix.
  constexpr int64_t kLeastWordsForThread = 1 << 14;
  const Matrix& matrix = layer.matrix;
  const int64_t worthwhile =
      std::min(matrix.panels, ceil_div(matrix.panels * matrix.panel_stride, kLeastWordsForThread));
  const int64_t wanted = std::min(worthwhile, ceil_div(threads.available, ceil_div(rows, kTileRows)));
  const int64_t step = ceil_div(matrix.panels, wanted), slices = ceil_div(matrix.panels, step);
  const Product& product = *isa.products.int16;
  for_each_tile(threads, slices, rows, product.block_rows, kTileRows, [&](int64_t slice, int64_t first, int64_t count) {
    const int64_t column = slice * step * kPanel, outputs = std::min(step * kPanel, layer.outputs - column);
    const Layer part{layer.inputs,        outputs,
                     layer.input_scale,   some_panels(matrix, slice * step, panels(outputs)),
                     layer.bias + column, layer.centre};
    isa.tiles->layer({part, relu, x + first * layer.inputs, count, y + first * layer.outputs + column, layer.outputs},
                     product, thread_scratch(layer.inputs, outputs));
  });
}

}  // namespace rounded

Layout layer_layout(int64_t outputs, int64_t inputs) {
  const Dims matrix{panels(outputs), rounded::panel_lines(rounded::Operand::kInt16, inputs), kPanel, 2};
  return {{Element::kFloat32, {inputs}}, {Element::kInt16, matrix}, {Element::kFloat32, {outputs}}};
}

// A feature's own scale says nothing of how much it matters: the model standardises them inside its weights. So each
// input is multiplied by the largest of its weights, and those are divided by it.
void pack_layer(const float* weight, const float* bias, const Array* packed) {
  const int64_t inputs = packed[0].dims[0], outputs = packed[2].dims[0];
  float* const input_scale = packed[0].as<float>();
  std::fill_n(input_scale, inputs, 0.0f);
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t i = 0; i < inputs; ++i)
      input_scale[i] = std::max(input_scale[i], std::abs(weight[output * inputs + i]));
  }
  std::vector<float> levelled(weight, weight + outputs * inputs);
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t i = 0; i < inputs; ++i) levelled[output * inputs + i] /= input_scale[i] > 0 ? input_scale[i] : 1;
  }
  rounded::round_matrix(rounded::Operand::kInt16, levelled.data(), outputs, inputs, 0, packed[1].as<rounded::Word>());
  std::copy_n(bias, outputs, packed[2].as<float>());
}

void linear(const Isa& isa, const Threads& threads, const PackedLayer& layer, bool relu, const float* x, int64_t rows,
            float* y, const float* centre) {
  rounded::Layer centred = rounded::layer_in(layer.arrays.data());
  centred.centre = centre;
  rounded::run_layer(isa, threads, centred, relu, x, rows, y);
}

}  // namespace symnet::cpu
