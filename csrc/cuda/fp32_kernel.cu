// Moving distances and transforms in true fp32, without tensor cores. It also redoes the rows that overflow fp16.
//
// Tiling. Warps work alone, on 8 rows at a time (4 above D = 384). Lane l keeps output columns l, l + 32, ... of all
// those rows in registers. The hidden layer is walked 128 units at a time, and lane l computes units 4 l to 4 l + 3.
//
// Memory. Weights are read straight from the packed w1 and w2 (layout.h), one coalesced row for each input. What the
// lanes share passes through the warp's buffer of [128][rows] floats: a part of f * gate, or the hidden units.
#include <algorithm>

#include "cuda/ptx.cuh"
#include "cuda/rows.cuh"

namespace symnet::cuda {
namespace {

constexpr int kWarps = 4, kLaneUnits = 4, kBuffered = 32 * kLaneUnits;

template <int kWidth>
constexpr int kWarpRows = kWidth <= 384 ? 8 : 4;

template <int kRows>
struct alignas(16) Column {  // one input of each of the warp's rows
  float rows[kRows];
};

// Whether any output of rows [first, end) is not finite.
__device__ __forceinline__ bool overflowed(const Job& job, int network, int first, int end) {
  const int per_row = job.attribute ? job.width : 1, count = (min(end, job.rows) - first) * per_row;
  const float* outputs = output_of(job, network) + int64_t{first} * per_row;
  bool found = false;
#pragma unroll 8
  for (int i = threadIdx.x % 32; i < count; i += 32) found |= !isfinite(outputs[i]);
  return __any_sync(kWholeWarp, found);
}

// Leaves relu(W1 (f * gate) + shift) in the buffer, for the units from `first_unit` on.
template <int kWidth, int kRows>
__device__ __forceinline__ void hidden_layer(const Job& job, int network, const Row (&rows)[kRows], int first_unit,
                                             Column<kRows>* buffer) {
  const int lane = threadIdx.x % 32;
  const int unit = min(first_unit + lane * kLaneUnits, job.hidden - kLaneUnits);  // past the end, nobody reads it
  float4 hidden[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    hidden[r] = __ldg(reinterpret_cast<const float4*>(shift_of(job, network, rows[r]) + unit));
  }
  const float* w1 = job.weights.w1 + int64_t{network} * kWidth * job.hidden + unit;
#pragma unroll 1
  for (int start = 0; start < job.width; start += kBuffered) {
    const int count = min(kBuffered, job.width - start);
    __syncwarp();
#pragma unroll 1
    for (int i = lane; i < count; i += 32) {
      Column<kRows> gated;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        gated.rows[r] = embedding_of(job, rows[r])[start + i] * gate_of(job, network, rows[r])[start + i];
      }
      buffer[i] = gated;
    }
    __syncwarp();
#pragma unroll 4
    for (int i = 0; i < count; ++i, w1 += job.hidden) {
      const float4 w = __ldg(reinterpret_cast<const float4*>(w1));
      const Column<kRows> gated = buffer[i];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float x = gated.rows[r];
        float4& h = hidden[r];
        h = make_float4(fmaf(x, w.x, h.x), fmaf(x, w.y, h.y), fmaf(x, w.z, h.z), fmaf(x, w.w, h.w));
      }
    }
  }
  __syncwarp();
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const float units[kLaneUnits] = {hidden[r].x, hidden[r].y, hidden[r].z, hidden[r].w};
#pragma unroll
    for (int i = 0; i < kLaneUnits; ++i) {
      buffer[lane * kLaneUnits + i].rows[r] = units[i] < 0 ? 0 : units[i];  // unlike fmaxf, this keeps a NaN
    }
  }
  __syncwarp();
}

template <int kWidth>
__device__ __forceinline__ void move_rows(const Job& job, int network, int first_row, bool only_overflowed) {
  constexpr int kRows = kWarpRows<kWidth>, kColumns = (kWidth + 31) / 32;
  const int lane = threadIdx.x % 32;
  auto* const buffer = reinterpret_cast<Column<kRows>*>(ptx::shared_memory()) + threadIdx.x / 32 * kBuffered;
  const auto padded_has = [&](int c) { return 32 * (c + 1) <= kWidth || 32 * c + lane < kWidth; };
  Row rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r] = locate<Order::kByImage>(job, first_row + r);

  float moved[kRows][kColumns] = {};
  const float* w2 = job.weights.w2 + int64_t{network} * job.hidden * kWidth + lane;
#pragma unroll 1
  for (int first_unit = 0; first_unit < job.hidden; first_unit += kBuffered) {
    hidden_layer<kWidth>(job, network, rows, first_unit, buffer);
    const int count = min(kBuffered, job.hidden - first_unit);
#pragma unroll(kWidth <= 768 ? 2 : 1)
    for (int i = 0; i < count; ++i, w2 += kWidth) {
      const Column<kRows> active = buffer[i];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const float w = padded_has(c) ? __ldg(w2 + 32 * c) : 0;
#pragma unroll
        for (int r = 0; r < kRows; ++r) moved[r][c] = fmaf(active.rows[r], w, moved[r][c]);
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    // Other rows keep their fp16 results, so that no row's result depends on its neighbours.
    if (only_overflowed && !overflowed(job, network, first_row + r, first_row + r + 1)) continue;
    float squares = 0;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const int column = 32 * c + lane;
      if (column >= job.width) continue;
      const float value = moved[r][c] + job.weights.bias[network * kWidth + column];
      if (job.attribute) {
        if (rows[r].live) moved_of(job, network, rows[r])[column] = rows[r].known ? value : NAN;
      } else {
        const float difference = value - embedding_of(job, rows[r])[column];
        squares = fmaf(difference, difference, squares);
      }
    }
    squares = lane_sum<32>(squares);
    if (!job.attribute && lane == 0) store_distance(job, network, place_of(job, rows[r]), squares);
  }
}

// A warp takes `span` consecutive rows.
template <int kWidth>
__global__ void __launch_bounds__(kWarps * 32, 1) fp32_kernel(Job job, int span, bool only_overflowed) {
  constexpr int kRows = kWarpRows<kWidth>;
  const int network = job.first_network + blockIdx.y;
  const int first = (blockIdx.x * kWarps + threadIdx.x / 32) * span, end = min(first + span, job.rows);
  if (first >= end || (only_overflowed && !overflowed(job, network, first, end))) return;
#pragma unroll 1
  for (int row = first; row < end; row += kRows) {
    if (only_overflowed && !overflowed(job, network, row, row + kRows)) continue;
    move_rows<kWidth>(job, network, row, only_overflowed);
  }
}

}  // namespace

void run_fp32(const Launcher& launcher, const Job& job, bool only_overflowed) {
  with_width(job.width, [&](auto width) {
    constexpr int kWidth = decltype(width)::value, kRows = kWarpRows<kWidth>;
    // Overflow is rare, so most warps only look at their outputs and leave. Few, long spans make that cheap.
    constexpr int64_t kMostTurns = 32, kWarpsToFillMultiprocessor = 8;
    const int64_t turns = ceil_div(job.rows, kRows * kWarpsToFillMultiprocessor * launcher.multiprocessors());
    const int span = kRows * (only_overflowed ? std::min(turns, kMostTurns) : 1);
    launcher.launch(fp32_kernel<kWidth>, dim3(ceil_div(job.rows, kWarps * span), job.networks), kWarps * 32,
                    kWarps * kBuffered * sizeof(Column<kRows>), job, span, only_overflowed);
  });
}

}  // namespace symnet::cuda
