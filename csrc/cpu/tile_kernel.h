// The fused transform of one tile: gate, first layer, ReLU, second layer, and the distance or the embedding.
//
// Tiling. A tile is up to kTileRows (image, attribute) rows. The hidden layer is made kHiddenChunk units at a time and
// consumed at once. Within a layer, one weight panel stays in L1 while the tile's rows pass over it in blocks of
// `Rows`; a block's Rows x (16 * Panels) sums stay in registers, each input broadcast against a line of weights.
//
// Memory. The weights are packed as layout.h says. The three buffers (gated input, hidden chunk, output) are stored
// [row block][panel][Rows][16], so a block is read front to back and a layer writes what the next one reads.
//
// A row's arithmetic does not depend on its neighbours or its place, so results are the same bit for bit however a
// batch is split, ordered or spread over threads.
#pragma once

#include "cpu/grid.h"
#include "cpu/layout.h"
#include "cpu/simd.h"

namespace symnet::cpu {
namespace {

template <int Lanes, int Rows, int Panels>
class TileKernel {
 public:
  static void run(const Tile& tile, float* scratch) {
    const int64_t width = tile.shape.width, width_panels = panels(width), hidden = padded(tile.shape.hidden);
    const Buffer input{scratch, width_panels};
    const Buffer output{scratch + kTileRows * padded(width), width_panels};
    const Buffer chunk{scratch + 2 * kTileRows * padded(width), kHiddenChunk / kPanel};
    const float* shifts[kTileRows];
    prepare(tile, input, output, shifts);
    for (int64_t first = 0; first < hidden; first += kHiddenChunk) {
      const int64_t units = smaller(kHiddenChunk, hidden - first);
      const Layer w1{input,  chunk, tile.network.w1 + first * width, width, width * kPanel, units / kPanel,
                     shifts, first};
      const Layer w2{chunk, output, tile.network.w2 + first * kPanel, units, hidden * kPanel, width_panels, nullptr, 0};
      multiply<true>(w1, tile.rows.count);
      multiply<false>(w2, tile.rows.count);
    }
    if (tile.rows.embeddings) {
      write_embeddings(tile, output);
    } else {
      write_distances(tile, output);
    }
  }

 private:
  using S = Simd<Lanes>;
  using Vec = typename S::Vec;
  static constexpr int kVectors = kPanel / Lanes;  // in one line of a panel
  static constexpr int64_t kCell = Rows * kPanel;  // one row block's part of one panel
  static_assert(kTileRows % Rows == 0 && kPanel % Lanes == 0);

  struct Buffer {
    float* data;
    int64_t panels;
    float* cell(int64_t block, int64_t panel) const { return data + (block * panels + panel) * kCell; }
    float* row(int64_t r) const { return cell(r / Rows, 0) + r % Rows * kPanel; }  // its panels are kCell apart
  };

  struct Layer {
    Buffer in, out;
    const float* weights;
    int64_t depth, panel_stride, out_panels;
    const float* const* shifts;  // for the hidden layer, each row's shift vector
    int64_t first_unit;
  };

  // Gates the input, and starts the output at bias, or at bias - f where the distance is wanted.
  static void prepare(const Tile& tile, const Buffer& input, const Buffer& output, const float** shifts) {
    const Shape& shape = tile.shape;
    for_each_row(tile.rows, [&](int64_t r, int64_t image, int64_t attribute) {
      const float* f = tile.rows.f + image * shape.width;
      const float* gate = tile.network.gate + attribute * shape.width;
      shifts[r] = tile.network.shift + attribute * padded(shape.hidden);
      float *in = input.row(r), *out = output.row(r);
      for (int64_t panel = 0; panel < input.panels; ++panel) {
        SYMNET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int64_t column = panel * kPanel + v * Lanes, at = panel * kCell + v * Lanes;
          const Vec x = S::load_some(f + column, shape.width - column, 0), bias = S::load(tile.network.bias + column);
          S::store(in + at, x * S::load_some(gate + column, shape.width - column, 0));
          S::store(out + at, tile.rows.embeddings ? bias : bias - x);
        }
      }
    });
  }

  template <bool Hidden>
  static void multiply(const Layer& layer, int64_t rows) {
    int64_t panel = 0;
    for (; panel + Panels <= layer.out_panels; panel += Panels) pass_rows<Hidden, Panels>(layer, panel, rows);
    for (; panel < layer.out_panels; ++panel) pass_rows<Hidden, 1>(layer, panel, rows);
  }

  template <bool Hidden, int P>
  static void pass_rows(const Layer& layer, int64_t panel, int64_t rows) {
    for (int64_t block = 0; block < rows / Rows; ++block) multiply_block<Hidden, P, Rows>(layer, block, panel);
    multiply_remainder<Hidden, P, Rows - 1>(layer, rows / Rows, panel, rows % Rows);
  }

  template <bool Hidden, int P, int R>
  static SYMNET_INLINE void multiply_remainder(const Layer& layer, int64_t block, int64_t panel, int64_t rows) {
    if constexpr (R > 0) {
      if (rows == R) return multiply_block<Hidden, P, R>(layer, block, panel);
      multiply_remainder<Hidden, P, R - 1>(layer, block, panel, rows);
    }
  }

  // R rows by P panels. Every loop over `sums` is unrolled, which is what keeps them in registers.
  template <bool Hidden, int P, int R>
  static __attribute__((noinline)) void multiply_block(const Layer& layer, int64_t block, int64_t panel) {
    constexpr int V = P * kVectors;
    float* const out = layer.out.cell(block, panel);
    const auto place = [out](int r, int v) { return out + v / kVectors * kCell + r * kPanel + v % kVectors * Lanes; };

    Vec sums[R][V];
    SYMNET_UNROLL
    for (int r = 0; r < R; ++r) {
      SYMNET_UNROLL
      for (int v = 0; v < V; ++v) {
        sums[r][v] = S::load(Hidden ? layer.shifts[block * Rows + r] + layer.first_unit + panel * kPanel + v * Lanes
                                    : place(r, v));
      }
    }

    const int64_t stride = layer.panel_stride;
    const float* in = layer.in.cell(block, 0);
    const float* weights = layer.weights + panel * stride;
    // The row blocks share the work of fetching the next panel: each takes one line in sixteen.
    const int64_t ahead = (panel + P < layer.out_panels ? P * stride : 0) + block % kPanel * kPanel;
    int64_t left = layer.depth;
    for (; left >= kPanel; left -= kPanel, in += kCell, weights += kPanel * kPanel) {
      __builtin_prefetch(weights + ahead, 0, 2);
      _Pragma("GCC unroll 4") for (int k = 0; k < kPanel; ++k) accumulate(sums, in + k, weights + k * kPanel, stride);
    }
    for (int64_t k = 0; k < left; ++k) accumulate(sums, in + k, weights + k * kPanel, stride);

    SYMNET_UNROLL
    for (int r = 0; r < R; ++r) {
      SYMNET_UNROLL
      for (int v = 0; v < V; ++v) S::store(place(r, v), Hidden ? S::at_least(sums[r][v], Vec{}) : sums[r][v]);
    }
  }

  template <int R, int V>
  static SYMNET_INLINE void accumulate(Vec (&sums)[R][V], const float* in, const float* weights, int64_t stride) {
    Vec line[V];
    SYMNET_UNROLL
    for (int v = 0; v < V; ++v) line[v] = S::load(weights + v / kVectors * stride + v % kVectors * Lanes);
    SYMNET_UNROLL
    for (int r = 0; r < R; ++r) {
      const float x = in[r * kPanel];
      SYMNET_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] += line[v] * x;
    }
  }

  static void write_distances(const Tile& tile, const Buffer& output) {
    for (int64_t r = 0; r < tile.rows.count; ++r) {
      const float* out = output.row(r);
      Vec squares{};
      for (int64_t panel = 0; panel < output.panels; ++panel) {
        SYMNET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vec x = S::load(out + panel * kCell + v * Lanes);
          squares += x * x;
        }
      }
      tile.rows.out[tile.rows.first + r] = __builtin_sqrtf(S::sum(squares));
    }
  }

  static void write_embeddings(const Tile& tile, const Buffer& output) {
    const int64_t width = tile.shape.width;
    for (int64_t r = 0; r < tile.rows.count; ++r) {
      for (int64_t column = 0; column < width; column += kPanel) {
        __builtin_memcpy(tile.rows.out + (tile.rows.first + r) * width + column,
                         output.row(r) + column / kPanel * kCell, sizeof(float) * smaller(kPanel, width - column));
      }
    }
  }
};

}  // namespace
}  // namespace symnet::cpu
