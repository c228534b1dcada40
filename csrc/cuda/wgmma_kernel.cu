// Moving distances on Hopper's warpgroup tensor cores (sm_90a), for even D up to 304.
//
// Tiling. One block stays on each multiprocessor and takes tiles of 128 (image, attribute) rows of one network in turn.
// Two consumer warpgroups have 64 rows each, and hold all of T(f) - f for them in fp32 registers. For each chunk of 64
// hidden units, they multiply the gated rows by W1, apply the ReLU in registers, and multiply that by W2. One thread of
// a third warpgroup streams the weights' tiles, and its warpgroup gives its registers to the consumers.
//
// Shared memory, in units of one tile of 64 x Dp operands:
//   [2]        each consumer's f * gate, stored [column / 8][64 rows][8]
//   [kStages]  a ring of weight tiles, as layout.h stores them
// Then come two mbarriers a stage: `full` once its copy has landed, and `free` once all 8 consumer warps have used it.
#include <algorithm>

#include "cuda/fragments.cuh"
#include "cuda/ptx_hopper.cuh"

namespace symnet::cuda {
namespace {

constexpr int kGroupThreads = 128, kGroupRows = 64, kConsumers = 2;
constexpr int kThreads = (kConsumers + 1) * kGroupThreads, kTileRows = kConsumers * kGroupRows;
// These add up to the 168 a thread that the block starts with; asking for more would wait forever.
constexpr int kProducerRegisters = 24, kConsumerRegisters = 240;
constexpr int kSharedLimit = 227 * 1024, kBarrierBytes = 8, kMostStages = 8;

template <int kWidth>
struct Ring {
  static constexpr int kTileBytes = kChunk * kWidth * kOperandBytes;
  static constexpr int kStages =
      std::min(kMostStages, (kSharedLimit - kConsumers * kTileBytes) / (kTileBytes + 2 * kBarrierBytes));
  static constexpr int kBarriers = (kConsumers + kStages) * kTileBytes;
  static constexpr int kSharedBytes = kBarriers + 2 * kStages * kBarrierBytes;

  uint32_t base;
  int stage = 0;
  uint32_t parity = 0;

  __device__ uint32_t tile() const { return base + (kConsumers + stage) * kTileBytes; }
  __device__ uint32_t full() const { return base + kBarriers + stage * kBarrierBytes; }
  __device__ uint32_t free() const { return full() + kStages * kBarrierBytes; }
  __device__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

// Describes unswizzled operands stored [input / 8][rows][8]. Its three fields, and so any offset added to it, count 16
// bytes: the address, the step to the next 8 inputs, and the step to the next 8 rows.
__device__ __forceinline__ uint64_t describe(uint32_t address, int rows) {
  return (address & 0x3ffff) >> 4 | static_cast<uint64_t>(rows) << 16 | uint64_t{8} << 32;
}

__device__ __forceinline__ void release(uint32_t free_barrier) {
  if (threadIdx.x % 32 == 0) ptx::arrive(free_barrier);
}

template <int kWidth>
__device__ __forceinline__ void produce(const Job& job, int tiles, Ring<kWidth> ring) {
  const int weight_tiles = 2 * (job.hidden / kChunk);
  for (int item = blockIdx.x; item < 2 * tiles; item += gridDim.x) {
    const char* source = job.tiles + (item < tiles ? 0 : int64_t{weight_tiles} * ring.kTileBytes);
#pragma unroll 1
    for (int i = 0; i < weight_tiles; ++i, source += ring.kTileBytes, ring.advance()) {
      ptx::wait_for_phase(ring.free(), ring.parity ^ 1);
      ptx::copy_in_bulk(ring.tile(), source, ring.kTileBytes, ring.full());
    }
  }
}

template <Precision kPrecision, int kWidth>
__device__ __forceinline__ void consume(const Job& job, int tiles, Ring<kWidth> ring) {
  constexpr int kColumns = kWidth % 64 ? kWidth / 2 : 64;  // of one wgmma
  // The shuffle tells the compiler that a warp shares this value, so what follows from it takes no thread's registers.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0), group = warp / 4, warp_row = warp % 4 * 16;
  const int chunks = job.hidden / kChunk;
  char* const warp_rows = ptx::shared_memory() + group * ring.kTileBytes + warp_row * kOperandRowBytes;
  const uint64_t gated = describe(ring.base + group * ring.kTileBytes, kGroupRows);

  for (int item = blockIdx.x; item < 2 * tiles; item += gridDim.x) {
    const int network = item >= tiles;
    const int upper = (item - network * tiles) * kTileRows + group * kGroupRows + warp_row + upper_row();
    const Row rows[2] = {locate<Order::kByAttribute>(job, upper), locate<Order::kByAttribute>(job, upper + 8)};
    int places[2] = {place_of(job, rows[0]), place_of(job, rows[1])};
    ptx::pin(places);  // or the compiler keeps what they are made of, and spills
    ShiftReader shift(job, network, rows, 0);
    float moved[kWidth / 2];
    start_rows<kPrecision, kWidth, kGroupRows, true>(job, network, rows, 0, warp_rows, moved);
    ptx::pin(moved);
    ptx::publish_writes();
    ptx::sync_warpgroup(1 + group);

    uint32_t w2_free = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      ptx::wait_for_phase(ring.full(), ring.parity);
      const uint64_t w1 = describe(ring.tile(), kChunk);
      float hidden[kChunk / 2], shifts[kChunk / 2];
      ptx::begin_batch();
      ptx::wgmma_from_shared<kPrecision, false>(hidden, gated, w1);
#pragma unroll
      for (int k = 1; k < kWidth / 16; ++k) {
        ptx::wgmma_from_shared<kPrecision, true>(hidden, gated + 2 * k * kGroupRows, w1 + 2 * k * kChunk);
      }
      ptx::end_batch();
      ptx::wait_for_batches<1>();  // the previous chunk's product with W2
      if (chunk > 0) release(w2_free);
      // Only now are there registers for these. Starting `hidden` at them would make ptxas serialise every wgmma.
      shift.read(shifts);
      ptx::wait_for_batches<0>();
      ptx::pin(hidden);
      release(ring.free());
      ring.advance();

      uint32_t active[kChunk / 4];  // two tiles of sums are laid out as one 16 x 16 operand
#pragma unroll
      for (int i = 0; i < kChunk / 4; ++i) {
        active[i] =
            ptx::relu_to_operands<kPrecision>(hidden[2 * i] + shifts[2 * i], hidden[2 * i + 1] + shifts[2 * i + 1]);
      }
      ptx::pin(active);

      ptx::wait_for_phase(ring.full(), ring.parity);
      const uint64_t w2 = describe(ring.tile(), kWidth);
      ptx::begin_batch();
#pragma unroll
      for (int k = 0; k < kChunk / 16; ++k) {
#pragma unroll
        for (int column = 0; column < kWidth; column += kColumns) {
          ptx::wgmma_from_registers<kPrecision, kColumns>(moved + column / 2, active + 4 * k,
                                                          w2 + 2 * k * kWidth + column);
        }
      }
      ptx::end_batch();
      w2_free = ring.free();
      ring.advance();
    }
    ptx::wait_for_batches<0>();
    ptx::pin(moved);
    release(w2_free);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float squares = sum_of_squares(moved, half);
      if (lane_column() == 0) store_distance(job, network, places[half], squares);
    }
  }
}

template <Precision kPrecision, int kWidth>
__global__ void __launch_bounds__(kThreads, 1) wgmma_kernel(Job job, int tiles) {
  job.attribute = nullptr;  // lets the compiler drop the code for embeddings
  const Ring<kWidth> ring{ptx::shared_address(ptx::shared_memory())};
  if (threadIdx.x == 0) {
    for (Ring<kWidth> each = ring; each.parity == 0; each.advance()) {
      ptx::init_barrier(each.full(), 1);
      ptx::init_barrier(each.free(), kConsumers * kGroupThreads / 32);
    }
    ptx::publish_writes();
  }
  __syncthreads();
  if (threadIdx.x / kGroupThreads == kConsumers) {
    ptx::shrink_registers<kProducerRegisters>();
    if (threadIdx.x % kGroupThreads == 0) produce(job, tiles, ring);
  } else {
    ptx::grow_registers<kConsumerRegisters>();
    consume<kPrecision>(job, tiles, ring);
  }
}

}  // namespace

void run_wgmma(const Launcher& launcher, Precision precision, const Job& job) {
  const int tiles = ceil_div(job.rows, kTileRows), blocks = std::min(2 * tiles, launcher.multiprocessors());
  with_width(job.width, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    if constexpr (kWidth <= kWidestWgmma) {
      launcher.launch(precision == Precision::kFp16 ? wgmma_kernel<Precision::kFp16, kWidth>
                                                    : wgmma_kernel<Precision::kBf16, kWidth>,
                      dim3(blocks), kThreads, Ring<kWidth>::kSharedBytes, job, tiles);
    } else {
      throw std::logic_error("no wgmma kernel is this wide");
    }
  });
}

}  // namespace symnet::cuda
