// The packed weights and the working buffers of the CPU transform kernel.
//
// A matrix is cut into panels of 16 output columns. A panel is stored [input][16], so the kernel reads one cache line
// per input, in order. The layout is the same for every instruction set. With D and H padded by zeros to whole panels
// (Dp, Hp):
//
//            plain        packed
//   gate     [2, A, D]    [2, A, D]
//   shift    [2, A, H]    [2, A, Hp]
//   w1       [2, H, D]    [2, Hp / 16, D, 16]
//   w2       [2, D, H]    [2, Dp / 16, Hp, 16]
//   bias     [2, D]       [2, Dp]
#pragma once

#include <cstdint>

#include "common/arguments.h"

namespace symnet::cpu {

constexpr int64_t kPanel = 16;

// A tile's inputs, one chunk of its hidden layer and its outputs share the L2 cache with the passing weights.
constexpr int64_t kTileRows = 120;
// Short enough for a panel's chunk of W2 to stay in the L1 cache while every row of the tile passes over it.
constexpr int64_t kHiddenChunk = 256;

// Static for the reason that ceil_div is.
static constexpr int64_t panels(int64_t columns) { return ceil_div(columns, kPanel); }
static constexpr int64_t padded(int64_t columns) { return panels(columns) * kPanel; }
static constexpr int64_t scratch_floats(const Shape& shape) {
  return kTileRows * (2 * padded(shape.width) + kHiddenChunk);
}

// Consecutive (image, attribute) rows of one network's work. Row r is of the image r / per_image.
struct GridRows {
  const float* f;
  const int64_t* attribute;  // of each row; without it, an image's rows are every attribute in order
  int64_t per_image;
  bool embeddings;  // whether `out` receives [rows, D], or one distance a row
  float* out;       // indexed by r, not by the row within the tile
  int64_t first = 0, count = 0;
};

struct Job {
  int64_t network;
  GridRows rows;
};

// Up to kTileRows rows.
struct Tile {
  Shape shape;
  Weights network;  // packed, and already offset to one network
  GridRows rows;
};

}  // namespace symnet::cpu
