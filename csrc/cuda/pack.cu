// Rearranges plain weights into the layout of layout.h. A thread takes one element of each array at a time, in a
// grid-stride loop; this runs once for a model, so no access is tuned.
#include <algorithm>
#include <limits>

#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "cuda/ptx.cuh"

namespace symnet::cuda {
namespace {

constexpr int kThreads = 256, kBlocksPerMultiprocessor = 4;

__device__ __forceinline__ void store_in_tile(const Packed& packed, int64_t index, float value) {
  if (packed.precision == Precision::kFp32) {
    static_cast<float*>(packed.tiles)[index] = value;
  } else {
    static_cast<uint16_t*>(packed.tiles)[index] = packed.precision == Precision::kFp16
                                                      ? ptx::to_operands<Precision::kFp16>(value, 0)
                                                      : ptx::to_operands<Precision::kBf16>(value, 0);
  }
}

__global__ void __launch_bounds__(kThreads) pack_kernel(Weights plain, Packed packed, int64_t dp, int64_t hp) {
  const int64_t a = packed.shape.attributes, d = packed.shape.width, h = packed.shape.hidden;
  const int64_t first = blockIdx.x * kThreads + threadIdx.x, stride = gridDim.x * kThreads;
  const WeightsOf<float>& out = packed.weights;
  for (int64_t i = first; i < 2 * a * d; i += stride) out.gate[i] = plain.gate[i];
  for (int64_t i = first; i < 2 * a * hp; i += stride) out.shift[i] = i % hp < h ? plain.shift[i / hp * h + i % hp] : 0;
  for (int64_t i = first; i < 2 * dp; i += stride) out.bias[i] = i % dp < d ? plain.bias[i / dp * d + i % dp] : 0;
  for (int64_t i = first; i < 2 * hp * dp; i += stride) {
    const int64_t network = i / (hp * dp), unit = i / dp % hp, column = i % dp;
    const bool real = unit < h && column < d;
    const float w1 = real ? plain.w1[(network * h + unit) * d + column] : 0;
    const float w2 = real ? plain.w2[(network * d + column) * h + unit] : 0;
    out.w1[(network * dp + column) * hp + unit] = w1;
    out.w2[i] = w2;
    const int64_t within = unit % kChunk, w1_tile = 2 * (network * hp + unit - within) * dp;
    store_in_tile(packed, w1_tile + (column / 8 * kChunk + within) * 8 + column % 8, w1);
    store_in_tile(packed, w1_tile + kChunk * dp + (within / 8 * dp + column) * 8 + within % 8, w2);
  }
}

}  // namespace

std::vector<Dims> packed_dims(const Shape& shape) {
  constexpr int64_t kMost = 1 << 24;  // keeps every count of a Job within an int
  if (shape.attributes > kMost || shape.hidden > kMost) {
    throw std::invalid_argument("the CUDA kernels take up to " + std::to_string(kMost) +
                                " attributes and hidden units");
  }
  const int64_t a = shape.attributes, dp = padded_width(shape.width), hp = padded_hidden(shape.hidden);
  return {{2, a, shape.width}, {2, a, hp}, {2, dp, hp}, {2, hp, dp}, {2, dp}, {2, hp / kChunk, 2, kChunk * dp}};
}

void pack(const Stream& stream, const Weights& plain, const Packed& packed) {
  const Launcher launcher(stream);
  launcher.launch(pack_kernel, dim3(kBlocksPerMultiprocessor * launcher.multiprocessors()), kThreads, 0, plain, packed,
                  int64_t{padded_width(packed.shape.width)}, padded_hidden(packed.shape.hidden));
}

}  // namespace symnet::cuda
