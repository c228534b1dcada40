// One tile of the transform in int8 or bf16, and one tile of a layer in int16.
//
// Tiling. A tile is up to kTileRows rows. Passes over its rows alternate with products (product.h): gate and round,
// multiply by W1, add the shift, ReLU and round, multiply by W2, and take the distance or store the embedding.
//
// Memory. The rounded input and the sums are laid out as layout.h says, and stay in the L2 cache.
//
// Integer sums are exact, floats are added in one order at any width of vector, and this file is compiled without fused
// multiply-adds. So an int8 row's result is the same bit for bit in any batch and on any processor.
#pragma once

#include "cpu/grid.h"
#include "cpu/rounded/layout.h"
#include "cpu/rounded/row_rounder.h"

namespace symnet::cpu::rounded {
namespace {

template <int Lanes, Operand Holds>
class TileKernel {
 public:
  static void transform(const TransformTile& tile, const Product& product, const Scratch& scratch) {
    float input_scales[kTileRows], hidden_scales[kTileRows];
    round_gated(tile, product, scratch, input_scales);
    product.multiply(scratch.input, tile.rows.count, tile.network.w1, scratch.sums);
    round_hidden(tile, product, scratch, input_scales, hidden_scales);
    product.multiply(scratch.input, tile.rows.count, tile.network.w2, scratch.sums);
    write_results(tile, scratch, hidden_scales);
  }

  static SYMNET_FLATTEN void layer(const LayerTile& given, const Product& product, const Scratch& scratch) {
    const LayerTile tile = given;
    const Layer& layer = tile.layer;
    float scales[kTileRows];
    RowRounder<Lanes, Holds, /*Signed=*/true> rounder(product, scratch, layer.matrix.cells, scales);
    for (int64_t r = 0; r < tile.rows; ++r) {
      rounder.add([&](int64_t, int64_t at) {
        const auto part_of = [&](const float* row) { return S::load_some(row + at, layer.inputs - at, 0); };
        const Vec x = part_of(tile.x + r * layer.inputs);
        return (layer.centre ? x - part_of(layer.centre) : x) * part_of(layer.input_scale);
      });
    }
    rounder.finish();
    product.multiply(scratch.input, tile.rows, layer.matrix, scratch.sums);
    for (int64_t r = 0; r < tile.rows; ++r) {
      const Output output(scratch.sums, r, layer.matrix, scales);
      for_each_vector<Lanes>(layer.matrix.panels, [&](int64_t panel, int part) {
        const int64_t at = panel * kPanel + part * Lanes, left = layer.outputs - at;
        const Vec y = output(panel, at) + S::load_some(layer.bias + at, left, 0);
        S::store_some(tile.y + r * tile.y_stride + at, left, tile.relu ? S::at_least(y, Vec{}) : y);
      });
    }
  }

 private:
  using S = Simd<Lanes>;
  using Vec = typename S::Vec;
  using Bits = typename S::Bits;
  static_assert(kCell == kPanel, "one layer's panel is the next one's cell");

  // A row of a product's sums, as floats.
  class Output {
   public:
    Output(const Word* sums, int64_t r, const Matrix& matrix, const float* row_scales)
        : sums_(sums + r * matrix.panels * kPanel),
          scales_(matrix.data + kPanel),
          to_next_scales_(matrix.panel_stride - kPanel),
          row_scale_(row_scales[r]) {}

    SYMNET_INLINE Vec operator()(int64_t panel, int64_t at) const {
      const Bits sum = S::load_bits(sums_ + at);
      if constexpr (Holds == Operand::kBf16) return (Vec)sum;
      const Vec scale = (Vec)S::load_bits(scales_ + panel * to_next_scales_ + at);
      return __builtin_convertvector((typename S::Ints)sum, Vec) * scale * row_scale_;
    }

   private:
    const Word *sums_, *scales_;
    int64_t to_next_scales_;
    float row_scale_;
  };

  // The passes take their arguments by value, or the compiler would read them again after every store.
  static SYMNET_FLATTEN void round_gated(TransformTile tile, Product product, Scratch scratch, float* scales) {
    const int64_t width = tile.shape.width;
    RowRounder<Lanes, Holds, /*Signed=*/true> rounder(product, scratch, tile.network.w1.cells, scales);
    for_each_row(tile.rows, [&](int64_t, int64_t image, int64_t attribute) {
      const float *f = tile.rows.f + image * width, *gate = tile.network.gate + attribute * width;
      rounder.add([&](int64_t, int64_t at) {
        return S::load_some(f + at, width - at, 0) * S::load_some(gate + at, width - at, 0);
      });
    });
    rounder.finish();
  }

  // An int8 unit is never -0, because a mean term ends by adding a bias of +0.
  static SYMNET_FLATTEN void round_hidden(TransformTile tile, Product product, Scratch scratch,
                                          const float* input_scales, float* scales) {
    const Matrix& w1 = tile.network.w1;
    RowRounder<Lanes, Holds, /*Signed=*/false> rounder(product, scratch, w1.panels, scales);
    for_each_row(tile.rows, [&](int64_t r, int64_t image, int64_t attribute) {
      const Output first(scratch.sums, r, w1, input_scales);
      const float* shift = tile.network.shift + attribute * w1.panels * kPanel;
      const float* mean_term = tile.mean_term + image * tile.mean_term_stride;
      rounder.add([&](int64_t panel, int64_t at) {
        Vec unit = first(panel, at) + S::load(shift + at);
        if constexpr (Holds == Operand::kInt8) unit += S::load(mean_term + at);
        return S::at_least(unit, Vec{});
      });
    });
    rounder.finish();
  }

  static SYMNET_FLATTEN void write_results(TransformTile tile, Scratch scratch, const float* hidden_scales) {
    const int64_t width = tile.shape.width, panels = tile.network.w2.panels;
    const GridRows& rows = tile.rows;
    for_each_row(rows, [&](int64_t r, int64_t image, int64_t) {
      const Output second(scratch.sums, r, tile.network.w2, hidden_scales);
      const auto moved = [&](int64_t panel, int64_t at) { return second(panel, at) + S::load(tile.network.bias + at); };
      if (rows.embeddings) {
        for_each_vector<Lanes>(panels, [&](int64_t panel, int part) {
          const int64_t at = panel * kPanel + part * Lanes;
          S::store_some(rows.out + (rows.first + r) * width + at, width - at, moved(panel, at));
        });
      } else {
        rows.out[rows.first + r] = length(panels, [&](int64_t panel, int64_t at) {
          return moved(panel, at) - S::load_some(rows.f + image * width + at, width - at, 0);
        });
      }
    });
  }

  // Sixteen running sums and then a tree, whatever the width of a vector.
  template <typename Values>
  static SYMNET_INLINE float length(int64_t panels, const Values& values) {
    constexpr int kParts = kPanel / Lanes;
    Vec squares[kParts]{};
    for_each_vector<Lanes>(panels, [&](int64_t panel, int part) {
      const Vec x = values(panel, panel * kPanel + part * Lanes);
      squares[part] += x * x;
    });
    if constexpr (kParts == 4) squares[0] += squares[2], squares[1] += squares[3];
    if constexpr (kParts >= 2) squares[0] += squares[1];
    return __builtin_sqrtf(S::reduce(squares[0], [](auto a, auto b) { return a + b; }));
  }
};

template <int Lanes>
constexpr TileKernels tile_kernels() {
  return {TileKernel<Lanes, Operand::kInt8>::transform, TileKernel<Lanes, Operand::kBf16>::transform,
          TileKernel<Lanes, Operand::kInt16>::layer};
}

}  // namespace
}  // namespace symnet::cpu::rounded
