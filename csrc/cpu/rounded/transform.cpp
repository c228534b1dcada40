// Packs the transform in int8 or bf16, and cuts its rows into tiles for tile_kernel.h.
#include <algorithm>

#include "cpu/rounded/kernels.h"
#include "cpu/rounded/matrix.h"
#include "cpu/tasks.h"

namespace symnet::cpu::rounded {
namespace {

enum ArrayIndex { kGate, kShift, kW1, kW2, kBias, kMeanLayer };

Operand operand_of(Precision precision) { return precision == Precision::kInt8 ? Operand::kInt8 : Operand::kBf16; }

Word* matrix_data(const Array& both, int64_t n) { return both.as<Word>() + n * both.dims[1] * both.dims[2] * kPanel; }

// Leaves the gates' remainders in their place, and packs W1 * mean gate as a layer.
void split_off_mean_gates(const Shape& shape, const Weights& plain, const Arrays& packed) {
  const auto [attributes, width, hidden] = shape;
  std::vector<float> weight(2 * padded(hidden) * width), bias(2 * padded(hidden));
  for (int64_t n = 0; n < 2; ++n) {
    for (int64_t d = 0; d < width; ++d) {
      float* const gate = packed[kGate].as<float>() + n * attributes * width + d;
      double total = 0;
      for (int64_t a = 0; a < attributes; ++a) total += gate[a * width];
      const float mean = total / attributes;
      for (int64_t a = 0; a < attributes; ++a) gate[a * width] -= mean;
      for (int64_t h = 0; h < hidden; ++h) {
        weight[(n * padded(hidden) + h) * width + d] = plain.w1[(n * hidden + h) * width + d] * mean;
      }
    }
  }
  pack_layer(weight.data(), bias.data(), &packed[kMeanLayer]);
}

Network network(const Packed& packed, int64_t n) {
  const auto [attributes, width, hidden] = packed.shape;  // hidden is padded
  const Arrays& arrays = packed.arrays;
  const Operand operand = operand_of(packed.precision);
  return {arrays[kGate].as<float>() + n * attributes * width, arrays[kShift].as<float>() + n * attributes * hidden,
          arrays[kBias].as<float>() + n * padded(width), matrix_at(matrix_data(arrays[kW1], n), operand, hidden, width),
          matrix_at(matrix_data(arrays[kW2], n), operand, width, hidden)};
}

// `mean_terms` has a row for each image, with Hp values for each job.
void run_tiles(const Isa& isa, const Threads& threads, const Packed& packed, const Jobs& jobs, int64_t images,
               const float* mean_terms) {
  const bool int8 = packed.precision == Precision::kInt8;
  const Product& product = int8 ? *isa.products.int8 : *isa.products.bf16;
  const int64_t count = jobs.size(), hidden = packed.shape.hidden, widest = std::max(packed.shape.width, hidden);
  for_each_tile(threads, count, images * jobs[0].rows.per_image, product.block_rows, kTileRows,
                [&](int64_t job, int64_t first, int64_t rows) {
                  TransformTile tile{packed.shape, network(packed, jobs[job].network), jobs[job].rows, nullptr, 0};
                  tile.rows.first = first, tile.rows.count = rows;
                  if (int8) tile.mean_term = mean_terms + job * hidden, tile.mean_term_stride = count * hidden;
                  (int8 ? isa.tiles->int8 : isa.tiles->bf16)(tile, product, thread_scratch(widest, widest));
                });
}

Jobs from_image(Jobs jobs, int64_t image, int64_t width) {
  for (auto& [network, rows] : jobs) {
    rows.f += image * width;
    if (rows.attribute) rows.attribute += image * rows.per_image;
    rows.out += image * rows.per_image * (rows.embeddings ? width : 1);
  }
  return jobs;
}

}  // namespace

Layout transform_layout(Precision precision, const Shape& shape) {
  const Operand operand = operand_of(precision);
  const auto matrices = [&](int64_t outputs, int64_t inputs) -> ArraySize {
    return {operand == Operand::kInt8 ? Element::kInt8 : Element::kBf16,
            {2, panels(outputs), panel_lines(operand, inputs), kPanel, values_in_word(operand)}};
  };
  Layout layout = packed_layout(Precision::kFp32, shape);
  layout[kW1] = matrices(shape.hidden, shape.width), layout[kW2] = matrices(shape.width, shape.hidden);
  if (precision == Precision::kInt8) {
    for (ArraySize& array : layer_layout(2 * padded(shape.hidden), shape.width)) layout.push_back(std::move(array));
  }
  return layout;
}

void pack_transform(Precision precision, const Shape& shape, const Weights& plain, const Arrays& packed) {
  const int64_t width = shape.width, hidden = shape.hidden;
  const bool int8 = precision == Precision::kInt8;
  const Operand operand = operand_of(precision);
  for (int64_t n = 0; n < 2; ++n) {
    round_matrix(operand, plain.w1 + n * hidden * width, hidden, width, int8 ? kInt8InputOffset : 0,
                 matrix_data(packed[kW1], n));
    round_matrix(operand, plain.w2 + n * width * hidden, width, hidden, 0, matrix_data(packed[kW2], n));
  }
  if (int8) split_off_mean_gates(shape, plain, packed);
}

void run_transform(const Isa& isa, const Threads& threads, const Packed& packed, const Jobs& jobs, int64_t images) {
  if (packed.precision == Precision::kBf16) return run_tiles(isa, threads, packed, jobs, images, nullptr);

  // The jobs are consecutive networks, so their mean terms are consecutive outputs of the layer.
  const int64_t hidden = packed.shape.hidden;
  Layer means = layer_in(&packed.arrays[kMeanLayer]);
  means.outputs = jobs.size() * hidden;
  means.matrix = some_panels(means.matrix, jobs[0].network * panels(hidden), panels(means.outputs));

  constexpr int64_t kMeanTermsAtOnce = 1 << 18;
  const int64_t step = ceil_div(kMeanTermsAtOnce, means.outputs * kTileRows) * kTileRows;
  thread_local Workspace workspace;
  float* const mean_terms = workspace.floats(std::min(step, images) * means.outputs);
  for (int64_t first = 0; first < images; first += step) {
    const Jobs part = from_image(jobs, first, packed.shape.width);
    const int64_t count = std::min(step, images - first);
    run_layer(isa, threads, means, false, part[0].rows.f, count, mean_terms);
    run_tiles(isa, threads, packed, part, count, mean_terms);
  }
}

}  // namespace symnet::cpu::rounded
