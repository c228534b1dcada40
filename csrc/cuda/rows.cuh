// From the number of a row in a Job to its inputs and outputs.
#pragma once

#include "cuda/job.h"

namespace symnet::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

struct Row {
  int image, attribute;
  bool live;   // false past the end, where a tile repeats the last row and stores nothing
  bool known;  // false for an attribute index out of range, which reads attribute 0 and stores NaN
};

enum class Order {
  kByAttribute,  // in a large batch a tile has one attribute, so its gate and shift are read once
  kByImage,      // rows follow the output
};

template <Order kOrder>
__device__ __forceinline__ Row locate(const Job& job, int number) {
  const bool live = number < job.rows;
  const unsigned row = live ? number : job.rows - 1;
  if (job.attribute) {
    const int64_t attribute = job.attribute[row];
    const bool known = attribute >= 0 && attribute < job.attributes;
    return {static_cast<int>(row), known ? static_cast<int>(attribute) : 0, live, known};
  }
  const unsigned inner = kOrder == Order::kByAttribute ? job.images : job.attributes;
  const int slow = row / inner, fast = row % inner;
  return kOrder == Order::kByAttribute ? Row{fast, slow, live, true} : Row{slow, fast, live, true};
}

__device__ __forceinline__ const float* embedding_of(const Job& job, const Row& row) {
  return job.f + int64_t{row.image} * job.width;
}

__device__ __forceinline__ const float* gate_of(const Job& job, int network, const Row& row) {
  return job.weights.gate + (int64_t{network} * job.attributes + row.attribute) * job.width;
}

__device__ __forceinline__ const float* shift_of(const Job& job, int network, const Row& row) {
  return job.weights.shift + (int64_t{network} * job.attributes + row.attribute) * job.hidden;
}

__device__ __forceinline__ float* output_of(const Job& job, int network) {
  return network ? job.decoupled : job.coupled;
}

// The index of the row's distance in its network's output, or -1.
__device__ __forceinline__ int place_of(const Job& job, const Row& row) {
  return row.live ? row.image * job.attributes + row.attribute : -1;
}

__device__ __forceinline__ void store_distance(const Job& job, int network, int place, float squares) {
  if (place >= 0) output_of(job, network)[place] = sqrtf(squares);
}

__device__ __forceinline__ float* moved_of(const Job& job, int network, const Row& row) {
  return output_of(job, network) + int64_t{row.image} * job.width;
}

// The sum over each run of kLanes neighbouring lanes, in a fixed order.
template <int kLanes>
__device__ __forceinline__ float lane_sum(float value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

}  // namespace symnet::cuda
