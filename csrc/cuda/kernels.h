// The CUDA kernels, over raw device pointers. Callers check shapes first (common/shapes.h).
//
// Each call enqueues its work on the given stream, allocates nothing and keeps no state, so threads may call at once
// and a CUDA graph may capture it. A CUDA error throws std::runtime_error. This header needs no CUDA toolkit.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/shapes.h"
#include "cuda/device.h"
#include "cuda/layout.h"

namespace symnet::cuda {

// Throws std::invalid_argument if the kernels do not take this shape.
std::vector<Dims> packed_dims(const Shape& shape);

// Rearranges plain fp32 weights into the layout that layout.h describes. The arrays of `packed` are written.
void pack(const Stream& stream, const Weights& plain, const Packed& packed);

// The tensor-core kernel for fp16 and bf16. Automatic is wgmma where it serves the device and the width, or else mma.
enum class Kernel { kAutomatic, kWgmma, kMma };

// plus[b, a] = |CoN(f[b], a) - f[b]| and minus[b, a] = |DecoN(f[b], a) - f[b]|.
// Throws std::invalid_argument if the kernel that was asked for cannot run.
void moving_distances(const Stream& stream, const Packed& packed, const float* f, int64_t images, float* plus,
                      float* minus, Kernel kernel = Kernel::kAutomatic);

// moved[b] = T(f[b], attribute[b]). It waits for the stream to read the indices, and throws std::invalid_argument if
// one is out of range. A stream under capture cannot be waited for; there, such a row comes out as NaN.
void transform(const Stream& stream, const Packed& packed, bool decouple, const float* f, const int64_t* attribute,
               int64_t images, float* moved);

void top_pairs(const Stream& stream, const PairScores& scores, int64_t k, const TopPairs& top);

}  // namespace symnet::cuda
