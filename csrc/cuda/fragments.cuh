// The fp32 sums of a warp's 16 rows, laid out as both mma and wgmma keep them.
//
// The columns are cut into tiles of 8. In each tile, lane l has columns 2 (l % 4) and the next, of rows l / 4 (its
// upper row) and l / 4 + 8 (its lower row). Its registers are [tile][upper, lower][2].
//
// Operands in shared memory are stored [column / 8][row][column % 8], like the weights' tiles (layout.h).
#pragma once

#include "cuda/ptx.cuh"
#include "cuda/rows.cuh"

namespace symnet::cuda {

constexpr int kOperandBytes = 2;
constexpr int kOperandRowBytes = 8 * kOperandBytes;  // 8 columns of one row

__device__ __forceinline__ int upper_row() { return threadIdx.x % 32 / 4; }
__device__ __forceinline__ int lane_column() { return threadIdx.x % 4 * 2; }

// Where this lane's first two operands go, in a buffer whose rows for this warp start at `rows`.
__device__ __forceinline__ char* lane_operands(char* rows) {
  return rows + upper_row() * kOperandRowBytes + lane_column() * kOperandBytes;
}

__device__ __forceinline__ float2 load_pair(const float* values) {
  return __ldg(reinterpret_cast<const float2*>(values));
}

// The same from an unpadded row that has `available` values from there on, with zeros beyond.
template <bool kAligned>
__device__ __forceinline__ float2 load_pair(const float* values, int available) {
  if constexpr (kAligned) {
    return ptx::load_or_zero(reinterpret_cast<const float2*>(values), available);
  } else {
    return make_float2(ptx::load_or_zero(values, available), ptx::load_or_zero(values + 1, available - 1));
  }
}

// Writes f * gate, from `first_column` on, to a buffer of kBufferRows rows. Starts the sums at the bias, less f if
// distances are wanted, so that they end as T(f) or as T(f) - f. kAligned needs job.aligned.
template <Precision kPrecision, int kWidth, int kBufferRows, bool kAligned, int kSums>
__device__ __forceinline__ void start_rows(const Job& job, int network, const Row (&rows)[2], int first_column,
                                           char* warp_rows, float (&sums)[kSums]) {
  const int column = first_column + lane_column();
  const float* bias = ptx::opaque(job.weights.bias + network * kWidth + column);
  char* operands = lane_operands(warp_rows) + first_column / 8 * kBufferRows * kOperandRowBytes;
  const float *f[2], *gate[2];
  float weight_of_f[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    f[half] = ptx::opaque(embedding_of(job, rows[half]) + column);
    gate[half] = ptx::opaque(gate_of(job, network, rows[half]) + column);
    weight_of_f[half] = !job.attribute ? -1 : rows[half].known ? 0 : NAN;
  }
  const int available = job.width - column;
  // All of f first, so that its loads, which are the ones that miss the cache, are in flight together.
#pragma unroll
  for (int i = 0; i < kSums / 2; ++i) {
    const float2 pair = load_pair<kAligned>(f[i % 2] + i / 2 * 8, available - i / 2 * 8);
    sums[2 * i] = pair.x, sums[2 * i + 1] = pair.y;
  }
#pragma unroll
  for (int tile = 0; tile < kSums / 4; ++tile) {
    const float2 offset = load_pair(bias + tile * 8);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float &low = sums[4 * tile + 2 * half], &high = sums[4 * tile + 2 * half + 1];
      const float2 scale = load_pair<kAligned>(gate[half] + tile * 8, available - tile * 8);
      *reinterpret_cast<uint32_t*>(operands + (tile * kBufferRows + half * 8) * kOperandRowBytes) =
          ptx::to_operands<kPrecision>(low * scale.x, high * scale.y);
      low = fmaf(weight_of_f[half], low, offset.x), high = fmaf(weight_of_f[half], high, offset.y);
    }
  }
}

// Reads the shifts of a lane's upper and lower row, a chunk at a time, laid out as sums.
class ShiftReader {
 public:
  ShiftReader() = default;
  __device__ ShiftReader(const Job& job, int network, const Row (&rows)[2], int first_unit)
      : next_{ptx::opaque(shift_of(job, network, rows[0]) + first_unit + lane_column()),
              ptx::opaque(shift_of(job, network, rows[1]) + first_unit + lane_column())} {}

  template <int kSums>
  __device__ __forceinline__ void read(float (&sums)[kSums]) {
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) {
      const float2 pair = load_pair(next_[i % 2] + i / 2 * 8);
      sums[2 * i] = pair.x, sums[2 * i + 1] = pair.y;
    }
    next_[0] += kChunk, next_[1] += kChunk;
  }

 private:
  const float* next_[2];
};

// The sum of squares of the warp's columns, for the upper (0) or lower (1) row.
template <int kSums>
__device__ __forceinline__ float sum_of_squares(const float (&sums)[kSums], int half) {
  float low = 0, high = 0;
#pragma unroll
  for (int tile = 0; tile < kSums / 4; ++tile) {
    low = fmaf(sums[4 * tile + 2 * half], sums[4 * tile + 2 * half], low);
    high = fmaf(sums[4 * tile + 2 * half + 1], sums[4 * tile + 2 * half + 1], high);
  }
  return lane_sum<4>(low + high);
}

}  // namespace symnet::cuda
