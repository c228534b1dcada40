// The CPU kernels, over raw pointers. Arrays are contiguous and row-major. Callers check shapes first (shapes.h).
//
// Network 0 is CoN and network 1 is DecoN. Each computes, for an embedding f and an attribute a,
//   T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias.
#pragma once

#include <cstdint>
#include <functional>

#include "cpu/isa.h"
#include "cpu/layout.h"

namespace symnet::cpu {

// Lends threads to a kernel, so that the kernels depend on no particular thread pool.
struct Threads {
  int64_t available;
  // Calls `work` on up to `count` threads at once and waits. Each call takes tasks until none is left.
  std::function<void(int64_t count, const std::function<void()>& work)> run;
};

// Rearranges plain weights into the layout that layout.h describes.
void pack(const Shape& shape, const Weights& plain, const WeightsOf<float>& packed);

// plus[b, a] = |CoN(f[b], a) - f[b]| and minus[b, a] = |DecoN(f[b], a) - f[b]|.
void moving_distances(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, const float* f,
                      int64_t images, float* plus, float* minus);

// moved[b] = T(f[b], attribute[b]). Throws std::invalid_argument if an attribute is out of range.
void transform(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, bool decouple,
               const float* f, const int64_t* attribute, int64_t images, float* moved);

struct PairScores {
  const float* attribute_scores;  // [images, attributes]
  const float* object_scores;     // [images, objects]
  const float* pair_bias;         // [attributes, objects]; -inf where a pair is no candidate
  int64_t images, attributes, objects;
};

struct TopPairs {  // each [images, k]
  float* probabilities;
  int64_t* attributes;
  int64_t* objects;
};

// The k largest entries of softmax(attribute_scores[b, a] + object_scores[b, o] + pair_bias[a, o]) over (a, o).
// Places beyond the candidates get probability 0 and indices -1. An undefined softmax gives NaN and -1.
void top_pairs(const Isa& isa, const Threads& threads, const PairScores& scores, int64_t k, const TopPairs& top);

}  // namespace symnet::cpu
