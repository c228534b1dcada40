// Top-k of a softmax over all (attribute, object) pairs, for any k, with no pair score stored.
//
// Tiling. A block takes one image at a time. Warp w reads rows w, w + 8, ... of the bias table [attributes, objects],
// and lane l reads columns l, l + 32, ... of those. One pass gives each thread the best pair of its share and the
// share's sum of exponentials. Each place then goes to the best of the threads' pairs, after which the whole block
// searches the winner's share for its next best.
//
// Shared memory holds one partial result a warp, for the block's reductions.
#include <algorithm>
#include <cfloat>
#include <climits>

#include "cuda/kernels.h"
#include "cuda/ptx.cuh"
#include "cuda/rows.cuh"

namespace symnet::cuda {
namespace {

constexpr int kWarps = 8, kThreads = 32 * kWarps;
constexpr int kBatch = 8;  // loads that a thread has in flight

struct Pair {
  float score = -INFINITY;
  int index = INT_MAX;  // attribute * objects + object
};

struct Partials {
  Pair pairs[kWarps];
  float sums[kWarps];
};

struct Image {
  const float *attribute_scores, *object_scores, *pair_bias;
  int attributes, objects;

  // Every search adds in this order, so that a pair has one score.
  __device__ float score(float of_attribute, int row_start, int object) const {
    return (__ldg(object_scores + object) + __ldg(pair_bias + row_start + object)) + of_attribute;
  }
};

__device__ __forceinline__ bool better(const Pair& a, const Pair& b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
}

__device__ __forceinline__ Pair block_best(Pair pair, Partials& partials) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const Pair other{__shfl_xor_sync(kWholeWarp, pair.score, step), __shfl_xor_sync(kWholeWarp, pair.index, step)};
    if (better(other, pair)) pair = other;
  }
  __syncthreads();
  if (threadIdx.x % 32 == 0) partials.pairs[threadIdx.x / 32] = pair;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (better(partials.pairs[warp], pair)) pair = partials.pairs[warp];
  }
  return pair;
}

// A block_best must come between two calls; its barriers keep the sums from being overwritten early.
__device__ __forceinline__ float block_sum(float value, Partials& partials) {
  value = lane_sum<32>(value);
  if (threadIdx.x % 32 == 0) partials.sums[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) total += partials.sums[warp];
  return total;
}

// A finite stand-in for a best score of -inf, so that excluded pairs add exp(-inf) and not exp(NaN).
__device__ __forceinline__ float reference_of(const Pair& best) { return fmaxf(best.score, -FLT_MAX); }

// Finds the best pair of this thread's share, and returns the share's sum of exp(score - reference_of(best)).
__device__ __forceinline__ float scan_share(const Image& image, Pair& best) {
  float total = 0;
  for (int attribute = threadIdx.x / 32; attribute < image.attributes; attribute += kWarps) {
    const float of_attribute = __ldg(image.attribute_scores + attribute);
    const int row_start = attribute * image.objects;
    for (int first = threadIdx.x % 32; first < image.objects; first += 32 * kBatch) {
      const float before = reference_of(best);
      float scores[kBatch], batch = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int object = first + 32 * i;
        scores[i] = object < image.objects ? image.score(of_attribute, row_start, object) : -INFINITY;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (scores[i] > best.score) best = {scores[i], row_start + first + 32 * i};  // indices rise, so ties agree
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch += __expf(scores[i] - reference_of(best));
      total = fmaf(total, __expf(before - reference_of(best)), batch);
    }
  }
  return total;
}

// This thread's part of the search for what follows `taken` in the share that holds it.
__device__ __forceinline__ Pair search_after(const Image& image, const Pair& taken) {
  const int warp = taken.index / image.objects % kWarps, lane = taken.index % image.objects % 32;
  const int rows = (image.attributes - warp + kWarps - 1) / kWarps, columns = (image.objects - lane + 31) / 32;
  Pair best;
  for (int i = threadIdx.x; i < rows * columns; i += kThreads) {
    const int attribute = warp + i / columns * kWarps, object = lane + i % columns * 32;
    const int row_start = attribute * image.objects;
    const Pair pair{image.score(__ldg(image.attribute_scores + attribute), row_start, object), row_start + object};
    if (better(taken, pair) && pair.score > best.score) best = pair;
  }
  return best;
}

__global__ void __launch_bounds__(kThreads) top_pairs_kernel(PairScores scores, int k, TopPairs top) {
  Partials& partials = *reinterpret_cast<Partials*>(ptx::shared_memory());
  for (int64_t number = blockIdx.x; number < scores.images; number += gridDim.x) {
    const Image image{scores.attribute_scores + number * scores.attributes,
                      scores.object_scores + number * scores.objects, scores.pair_bias,
                      static_cast<int>(scores.attributes), static_cast<int>(scores.objects)};
    Pair mine;
    const float share = scan_share(image, mine);
    Pair winner = block_best(mine, partials);
    const float peak = winner.score, total = block_sum(share * expf(reference_of(mine) - peak), partials);
    const bool defined = isfinite(total);  // a peak of +inf or -inf, or any NaN, makes the total NaN
    int place = 0;
    while (defined && winner.score > -INFINITY) {
      if (threadIdx.x == 0) {
        top.probabilities[number * k + place] = expf(winner.score - peak) / total;
        top.attributes[number * k + place] = winner.index / image.objects;
        top.objects[number * k + place] = winner.index % image.objects;
      }
      if (++place == k) break;
      const Pair next = block_best(search_after(image, winner), partials);
      if (mine.index == winner.index) mine = next;
      winner = block_best(mine, partials);
    }
    for (place += threadIdx.x; place < k; place += kThreads) {
      top.probabilities[number * k + place] = defined ? 0 : NAN;
      top.attributes[number * k + place] = top.objects[number * k + place] = -1;
    }
  }
}

}  // namespace

void top_pairs(const Stream& stream, const PairScores& scores, int64_t k, const TopPairs& top) {
  constexpr int64_t kMostPairs = 1 << 30, kMostBlocks = 1 << 20;
  if (scores.attributes * scores.objects > kMostPairs) {
    throw std::invalid_argument("the CUDA kernels take up to " + std::to_string(kMostPairs) + " pairs, got " +
                                std::to_string(scores.attributes * scores.objects));
  }
  if (scores.images == 0) return;
  Launcher(stream).launch(top_pairs_kernel, dim3(std::min(scores.images, kMostBlocks)), kThreads, sizeof(Partials),
                          scores, static_cast<int>(k), top);
}

}  // namespace symnet::cuda
