// The packed weights of the CUDA kernels. D is padded by zeros to the next of kPaddedWidths (Dp), and H to whole chunks
// of 64 hidden units (Hp).
//
//            plain        packed
//   gate     [2, A, D]    [2, A, D]
//   shift    [2, A, H]    [2, A, Hp]
//   w1       [2, H, D]    [2, Dp, Hp]
//   w2       [2, D, H]    [2, Hp, Dp]
//   bias     [2, D]       [2, Dp]
//   tiles                 [2, Hp / 64, 2, 64 * Dp]
//
// `tiles` holds W1 and W2 again, in the order in which the tensor-core kernels stream them: for each chunk, its share
// of W1 and then its share of W2. A tile is stored [input / 8][output][input % 8], so that 8 outputs by 8 inputs make
// the 128 contiguous bytes that both ldmatrix and wgmma read without bank conflicts. Its type is the precision. In fp32
// it only tells that, and no kernel reads it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "common/arguments.h"

namespace symnet::cuda {

// The type of the matrix products' operands. Inputs, sums and results are always fp32.
enum class Precision { kFp16, kBf16, kFp32 };

inline Precision find_precision(const std::string& name) {
  if (name == "fp16") return Precision::kFp16;
  if (name == "bf16") return Precision::kBf16;
  if (name == "fp32") return Precision::kFp32;
  throw std::invalid_argument("precision must be fp16, bf16 or fp32 for the CUDA kernels, got '" + name + "'");
}

constexpr int kChunk = 64;

// A row's output stays in registers, so each width is a kernel of its own. symnet_fast/ops/cuda_backend.py repeats it.
constexpr int kPaddedWidths[] = {64, 128, 192, 256, 304, 384, 512, 768, 1024};

inline int padded_width(int64_t width) {
  for (int padded : kPaddedWidths) {
    if (width <= padded) return padded;
  }
  throw std::invalid_argument("the CUDA kernels take embeddings up to 1024 wide, got " + std::to_string(width));
}

inline int64_t padded_hidden(int64_t hidden) { return ceil_div(hidden, kChunk) * kChunk; }

constexpr int kPackedArrays = 6;
constexpr int kPackedAlignment = 16;  // in bytes, for every array

struct Packed {
  Shape shape;
  Precision precision;
  WeightsOf<float> weights;
  void* tiles;
};

}  // namespace symnet::cuda
