// What the CPU and CUDA kernels take. Arrays are contiguous and row-major.
//
// Network 0 is CoN and network 1 is DecoN. Each computes, for an embedding f and an attribute a,
//   T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias.
#pragma once

#include <cstdint>

namespace symnet {

struct Shape {
  int64_t attributes;  // A
  int64_t width;       // D
  int64_t hidden;      // H
};

template <typename T>
struct WeightsOf {
  T *gate, *shift, *w1, *w2, *bias;
};
using Weights = WeightsOf<const float>;

struct PairScores {
  const float* attribute_scores;  // [images, attributes]
  const float* object_scores;     // [images, objects]
  const float* pair_bias;         // [attributes, objects]; -inf where a pair is no candidate
  int64_t images, attributes, objects;
};

// The k largest entries of softmax(attribute_scores[b, a] + object_scores[b, o] + pair_bias[a, o]) over (a, o).
// Places beyond the candidates get probability 0 and indices -1. An undefined softmax gives NaN and -1.
struct TopPairs {  // each [images, k]
  float* probabilities;
  int64_t* attributes;
  int64_t* objects;
};

// Static, so that the linker never shares a copy compiled for one instruction set with another.
static constexpr int64_t ceil_div(int64_t n, int64_t step) { return (n + step - 1) / step; }

}  // namespace symnet
