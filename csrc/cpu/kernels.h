// The CPU kernels, over raw pointers. Callers check shapes first (common/shapes.h).
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/shapes.h"
#include "cpu/isa.h"
#include "cpu/layout.h"

namespace symnet::cpu {

// Lends threads to a kernel, so that the kernels depend on no particular thread pool.
struct Threads {
  int64_t available;
  // Calls `work` on up to `count` threads at once and waits. Each call takes tasks until none is left.
  std::function<void(int64_t count, const std::function<void()>& work)> run;
};

std::vector<Dims> packed_dims(const Shape& shape);

// Rearranges plain weights into the layout that layout.h describes.
void pack(const Shape& shape, const Weights& plain, const WeightsOf<float>& packed);

// plus[b, a] = |CoN(f[b], a) - f[b]| and minus[b, a] = |DecoN(f[b], a) - f[b]|.
void moving_distances(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, const float* f,
                      int64_t images, float* plus, float* minus);

// moved[b] = T(f[b], attribute[b]). Throws std::invalid_argument if an attribute is out of range.
void transform(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, bool decouple,
               const float* f, const int64_t* attribute, int64_t images, float* moved);

void top_pairs(const Isa& isa, const Threads& threads, const PairScores& scores, int64_t k, const TopPairs& top);

}  // namespace symnet::cpu
