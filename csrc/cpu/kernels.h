// The CPU kernels, over raw pointers. Callers check shapes first (common/shapes.h).
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/shapes.h"
#include "cpu/isa.h"
#include "cpu/layout.h"
#include "cpu/packed.h"

namespace symnet::cpu {

// Lends threads to a kernel, so that the kernels depend on no particular thread pool.
struct Threads {
  int64_t available;
  // Calls `work` on up to `count` threads at once and waits. Each call takes tasks until none is left.
  std::function<void(int64_t count, const std::function<void()>& work)> run;
};

// plus[b, a] = |CoN(f[b], a) - f[b]| and minus[b, a] = |DecoN(f[b], a) - f[b]|.
void moving_distances(const Isa& isa, const Threads& threads, const Packed& packed, const float* f, int64_t images,
                      float* plus, float* minus);

// The same for only attribute[b, j], with j below per_image. Throws std::invalid_argument if one is out of range.
void distances_among(const Isa& isa, const Threads& threads, const Packed& packed, const float* f,
                     const int64_t* attribute, int64_t images, int64_t per_image, float* plus, float* minus);

// moved[b] = T(f[b], attribute[b]). Throws std::invalid_argument if an attribute is out of range.
void transform(const Isa& isa, const Threads& threads, const Packed& packed, bool decouple, const float* f,
               const int64_t* attribute, int64_t images, float* moved);

// y[b] = weight (x[b] - centre) + bias, with operands rounded to 16-bit integers.
void linear(const Isa& isa, const Threads& threads, const PackedLayer& layer, bool relu, const float* x, int64_t rows,
            float* y, const float* centre = nullptr);

struct Model {
  Packed transforms;
  std::vector<PackedLayer> layers;  // the embedder, the object head's two, and any attribute head's two
  const float *feature_mean, *gamma_plus, *gamma_minus;
};

struct Logits {
  float *plus, *minus, *attributes, *objects;
};

// Throws std::invalid_argument unless the parts fit one another, and features of that width.
void check_model(const Model& model, int64_t features);
// From features to what Network.logits gives in Python, bit for bit, but for the text prior.
void logits(const Isa& isa, const Threads& threads, const Model& model, const float* features, int64_t images,
            const Logits& out);

void top_pairs(const Isa& isa, const Threads& threads, const PairScores& scores, int64_t k, const TopPairs& top);

// The same over only `count` candidates, each attribute * objects + object, in time proportional to their number.
// Throws std::invalid_argument unless they are in range and rise.
void top_pairs_among(const Isa& isa, const Threads& threads, const PairScores& scores, const int64_t* candidates,
                     int64_t count, int64_t k, const TopPairs& top);

}  // namespace symnet::cpu
