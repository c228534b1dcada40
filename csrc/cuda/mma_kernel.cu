// Moving distances and transforms on the tensor cores of sm_80 and later, for D up to 1,024.
//
// Tiling. A block takes rows of one network, in groups of 32 (16 above D = 512). The 2 or 4 warps of a group share its
// rows, and split both the output columns and each chunk of 64 hidden units. So an operand that a warp loads serves
// several products, which matters because shared memory's bandwidth is the limit. The output stays in fp32 registers,
// and a chunk of the hidden layer passes between the warps through shared memory. The number of groups is set at
// launch, to suit the GPU's shared memory and the batch; it does not change any result.
//
// Shared memory:
//   [2]       stages, each for one piece of a weight tile (layout.h); one fills while the other is used
//   [groups]  f * gate, stored [Dp / 8][rows][8]; the hidden chunk, stored [64 / 8][rows][8]; and a Row for each row
#include <algorithm>

#include "cuda/fragments.cuh"

namespace symnet::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kLeastSharedLimit = 99 * 1024;  // of sm_86, sm_89 and sm_120

template <int kWidth>
struct Tiling {
  static constexpr int kRows = kWidth <= 512 ? 32 : 16;                       // of a group
  static constexpr int kWarps = kWidth <= 304 ? 2 : 4;                        // of a group
  static constexpr int kBands = kRows / 16;                                   // a band is the 16 rows of one mma
  static constexpr int kColumns = kWidth / kWarps, kUnits = kChunk / kWarps;  // of a warp

  // A step is the 16 inputs of one mma. The last piece of W1 may be short.
  static constexpr int kPieces = kWidth <= 128 ? 1 : kWidth <= 384 ? 2 : 4;
  static constexpr int kW1Steps = kWidth / 16, kW1PieceSteps = ceil_div(kW1Steps, kPieces);
  static constexpr int kW2PieceSteps = kChunk / 16 / kPieces;
  static constexpr int kW1StepBytes = 16 * kChunk * kOperandBytes, kW2StepBytes = 16 * kWidth * kOperandBytes;
  static constexpr int kStageBytes = kW1PieceSteps * kW1StepBytes;

  static constexpr int kRowStepBytes = 16 * kRows * kOperandBytes;
  static constexpr int kGatedBytes = kRows * kWidth * kOperandBytes;
  static constexpr int kOperandsBytes = kGatedBytes + kRows * kChunk * kOperandBytes;
  static constexpr int kGroupBytes = kOperandsBytes + ceil_div(kRows * sizeof(Row), 128) * 128;

  static_assert(kW2PieceSteps * kW2StepBytes <= kStageBytes);
  static_assert(2 * kStageBytes + kGroupBytes <= kLeastSharedLimit);

  __host__ __device__ static constexpr int w1_steps(int piece) {
    return piece + 1 < kPieces ? kW1PieceSteps : kW1Steps - piece * kW1PieceSteps;
  }
};

// Walks a network's weight tiles, which are contiguous, one piece ahead of their use.
template <int kStageBytes>
class WeightStream {
 public:
  __device__ WeightStream(const char* source, uint32_t stages) : source_(source), stages_(stages) {}

  __device__ __forceinline__ void fetch(int bytes) {
#pragma unroll 1
    for (int offset = 16 * threadIdx.x; offset < bytes; offset += 16 * blockDim.x) {
      ptx::copy_async(stages_ + filling_ + offset, source_ + offset);
    }
    source_ += bytes;
  }

  // Returns the fetched piece and fetches the next. The barrier in it also orders the block's own shared writes.
  __device__ __forceinline__ uint32_t take(int next_bytes) {
    ptx::wait_for_copies();
    __syncthreads();
    const uint32_t ready = stages_ + filling_;
    filling_ ^= kStageBytes;
    fetch(next_bytes);
    return ready;
  }

 private:
  const char* source_;
  const uint32_t stages_;
  int filling_ = 0;
};

// One step of sums += rows x weights. `rows` is the step's start in a buffer of 16 kBands rows. `weights` is the warp's
// first output in the step, in a tile of kOutputs outputs.
template <Precision kPrecision, int kOutputs, int kBands, int kSums>
__device__ __forceinline__ void multiply(uint32_t rows, uint32_t weights, float (&sums)[kBands][kSums]) {
  constexpr int kTiles = kSums / 4;
  const int lane = threadIdx.x % 32;
  rows += (lane / 16 * 16 * kBands + lane % 16) * kOperandRowBytes;
  weights += (lane / 8 % 2 * kOutputs + lane / 16 * 8 + lane % 8) * kOperandRowBytes;
  uint32_t a[kBands][4];
#pragma unroll
  for (int band = 0; band < kBands; ++band) ptx::load_matrices(a[band], rows + band * 16 * kOperandRowBytes);
#pragma unroll
  for (int tile = 0; tile + 1 < kTiles; tile += 2) {
    uint32_t b[4];
    ptx::load_matrices(b, weights + tile * 8 * kOperandRowBytes);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      ptx::mma<kPrecision>(sums[band] + 4 * tile, a[band], b);
      ptx::mma<kPrecision>(sums[band] + 4 * tile + 4, a[band], b + 2);
    }
  }
  if constexpr (kTiles % 2) {
    uint32_t b[2];
    ptx::load_matrices(b, weights + (kTiles - 1) * 8 * kOperandRowBytes);
#pragma unroll
    for (int band = 0; band < kBands; ++band) ptx::mma<kPrecision>(sums[band] + kSums - 4, a[band], b);
  }
}

template <Precision kPrecision, int kWidth>
__global__ void __launch_bounds__(kMostThreads, kWidth <= 64 ? 2 : 1) mma_kernel(Job job) {
  using T = Tiling<kWidth>;
  const int network = job.first_network + blockIdx.y, chunks = job.hidden / kChunk;
  const int group = threadIdx.x / 32 / T::kWarps, part = threadIdx.x / 32 % T::kWarps;
  const int first_row = (blockIdx.x * (blockDim.x / 32 / T::kWarps) + group) * T::kRows;
  const int first_column = part * T::kColumns, first_unit = part * T::kUnits;
  char* const gated = ptx::shared_memory() + 2 * T::kStageBytes + group * T::kGroupBytes;
  char* const active = gated + T::kGatedBytes;
  Row* const table = reinterpret_cast<Row*>(gated + T::kOperandsBytes);
  const int own_row = threadIdx.x % (32 * T::kWarps);

  WeightStream<T::kStageBytes> weights(job.tiles + int64_t{network} * job.hidden * (2 * kWidth * kOperandBytes),
                                       ptx::shared_address(ptx::shared_memory()));
  weights.fetch(T::w1_steps(0) * T::kW1StepBytes);
  if (own_row < T::kRows) table[own_row] = locate<Order::kByAttribute>(job, first_row + own_row);
  __syncthreads();

  float moved[T::kBands][T::kColumns / 2], hidden[T::kBands][T::kUnits / 2];
  ShiftReader shift[T::kBands];
#pragma unroll
  for (int band = 0; band < T::kBands; ++band) {
    const Row rows[2] = {table[16 * band + upper_row()], table[16 * band + 8 + upper_row()]};
    char* const band_rows = gated + band * 16 * kOperandRowBytes;
    if (job.aligned) {
      start_rows<kPrecision, kWidth, T::kRows, true>(job, network, rows, first_column, band_rows, moved[band]);
    } else {
      start_rows<kPrecision, kWidth, T::kRows, false>(job, network, rows, first_column, band_rows, moved[band]);
    }
  }
#pragma unroll
  for (int band = 0; band < T::kBands; ++band) {
    const Row rows[2] = {table[16 * band + upper_row()], table[16 * band + 8 + upper_row()]};
    shift[band] = ShiftReader(job, network, rows, first_unit);
    shift[band].read(hidden[band]);
  }

#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    constexpr int kW2PieceBytes = T::kW2PieceSteps * T::kW2StepBytes;
#pragma unroll
    for (int piece = 0; piece < T::kPieces; ++piece) {
      const int next_bytes = piece + 1 < T::kPieces ? T::w1_steps(piece + 1) * T::kW1StepBytes : kW2PieceBytes;
      const uint32_t w1 = weights.take(next_bytes) + first_unit * kOperandRowBytes;
#pragma unroll
      for (int step = 0; step < T::kW1PieceSteps; ++step) {
        if (step >= T::w1_steps(piece)) continue;
        multiply<kPrecision, kChunk>(ptx::shared_address(gated) + (piece * T::kW1PieceSteps + step) * T::kRowStepBytes,
                                     w1 + step * T::kW1StepBytes, hidden);
      }
    }
#pragma unroll
    for (int band = 0; band < T::kBands; ++band) {
#pragma unroll
      for (int i = 0; i < T::kUnits / 4; ++i) {
        const int place = (first_unit / 8 + i / 2) * T::kRows + 16 * band + i % 2 * 8;
        *reinterpret_cast<uint32_t*>(lane_operands(active) + place * kOperandRowBytes) =
            ptx::relu_to_operands<kPrecision>(hidden[band][2 * i], hidden[band][2 * i + 1]);
      }
    }
    const int next_chunk_bytes = chunk + 1 < chunks ? T::w1_steps(0) * T::kW1StepBytes : 0;
#pragma unroll
    for (int piece = 0; piece < T::kPieces; ++piece) {
      const int next_bytes = piece + 1 < T::kPieces ? kW2PieceBytes : next_chunk_bytes;
      const uint32_t w2 = weights.take(next_bytes) + first_column * kOperandRowBytes;
      if (piece + 1 == T::kPieces && chunk + 1 < chunks) {  // the products below hide these loads
#pragma unroll
        for (int band = 0; band < T::kBands; ++band) shift[band].read(hidden[band]);
      }
#pragma unroll
      for (int step = 0; step < T::kW2PieceSteps; ++step) {
        multiply<kPrecision, kWidth>(ptx::shared_address(active) + (piece * T::kW2PieceSteps + step) * T::kRowStepBytes,
                                     w2 + step * T::kW2StepBytes, moved);
      }
    }
  }

  if (job.attribute) {
#pragma unroll
    for (int i = 0; i < 2 * T::kBands; ++i) {
      const Row row = table[8 * i + upper_row()];
      const int column = first_column + lane_column(), available = row.live ? job.width - column : 0;
      float* const out = ptx::opaque(moved_of(job, network, row) + column);
#pragma unroll
      for (int j = 0; j < T::kColumns / 4; ++j) {
        if (j / 2 * 8 + j % 2 < available) out[j / 2 * 8 + j % 2] = moved[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
      }
    }
    return;
  }
  float* const squares = reinterpret_cast<float*>(gated);  // [warps][rows]; no warp reads `gated` after the last take
#pragma unroll
  for (int i = 0; i < 2 * T::kBands; ++i) {
    const float share = sum_of_squares(moved[i / 2], i % 2);
    if (lane_column() == 0) squares[part * T::kRows + 8 * i + upper_row()] = share;
  }
  __syncthreads();
  if (own_row < T::kRows) {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < T::kWarps; ++warp) total += squares[warp * T::kRows + own_row];
    store_distance(job, network, place_of(job, table[own_row]), total);
  }
}

}  // namespace

void run_mma(const Launcher& launcher, Precision precision, const Job& job) {
  with_width(job.width, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    using T = Tiling<kWidth>;
    const int64_t that_fit = (launcher.shared_bytes_limit() - 2 * T::kStageBytes) / T::kGroupBytes;
    const int64_t that_spread = ceil_div(ceil_div(job.rows, T::kRows) * job.networks, launcher.multiprocessors());
    const int groups = std::min({that_fit, that_spread, int64_t{kMostThreads / 32 / T::kWarps}});
    launcher.launch(
        precision == Precision::kFp16 ? mma_kernel<Precision::kFp16, kWidth> : mma_kernel<Precision::kBf16, kWidth>,
        dim3(ceil_div(job.rows, groups * T::kRows), job.networks), groups * T::kWarps * 32,
        2 * T::kStageBytes + groups * T::kGroupBytes, job);
  });
}

}  // namespace symnet::cuda
