// What the inline assembly does. Fragments and descriptors are decoded here from their definitions in the PTX ISA, with
// none of the kernels' helpers.
#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <utility>

#include "block.h"
#include "cuda/ptx_hopper.cuh"

namespace emulator {
namespace {

float widen(Precision precision, uint16_t bits) {
  static const std::vector<float> halves = [] {
    std::vector<float> table(1 << 16);
    for (uint32_t each = 0; each < table.size(); ++each) {
      _Float16 half;
      std::memcpy(&half, &each, sizeof half);
      table[each] = half;
    }
    return table;
  }();
  if (precision == Precision::kFp16) return halves[bits];
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  std::memcpy(&value, &wide, sizeof value);
  return value;
}

uint16_t narrow(Precision precision, float value) {
  if (std::isnan(value)) return 0x7fff;
  uint32_t bits = 0;
  if (precision == Precision::kFp16) {
    const _Float16 half = value;
    std::memcpy(&bits, &half, sizeof half);
    return bits;
  }
  std::memcpy(&bits, &value, sizeof value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

using Left = std::array<std::array<float, 16>, 16>;  // [row][input]

// Register r of lane l holds inputs 2 (l % 4) + 8 (r / 2) and the next, of row l / 4 + 8 (r % 2).
template <typename Lane>
Left left_from_registers(Precision precision, Lane* const* lanes) {
  Left left;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      left[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i / 4 * 8 + i % 2] =
          widen(precision, lanes[lane]->a[i / 2] >> i % 2 * 16);
    }
  }
  return left;
}

// left x right[16][columns], as [lane][sum]. Sum s of lane l is row l / 4 + 8 (s / 2 % 2), column
// 8 (s / 4) + 2 (l % 4) + s % 2.
void multiply(const Left& left, const float* right, int columns, float* by_lane) {
  for (int row = 0; row < 16; ++row) {
    float product[256];
    std::fill_n(product, columns, 0.0f);
    for (int input = 0; input < 16; ++input) {
      for (int column = 0; column < columns; ++column)
        product[column] += left[row][input] * right[input * columns + column];
    }
    for (int column = 0; column < columns; ++column) {
      const int lane = row % 8 * 4 + column % 8 / 2, sum = column / 8 * 4 + row / 8 * 2 + column % 2;
      by_lane[lane * columns / 2 + sum] = product[column];
    }
  }
}

struct LoadMatrices {
  uint32_t* matrices;
  int count;
  uint32_t row;

  static void run(LoadMatrices* const* lanes) {
    for (int matrix = 0; matrix < lanes[0]->count; ++matrix) {
      for (int lane = 0; lane < kLanes; ++lane) {
        std::memcpy(lanes[lane]->matrices + matrix, shared(lanes[8 * matrix + lane / 4]->row, 16, 16) + lane % 4 * 4,
                    4);
      }
    }
  }
};

struct Mma {
  Precision precision;
  float* sums;
  const uint32_t *a, *b;

  static void run(Mma* const* lanes) {
    float right[16][8], product[kLanes][4];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 4; ++i) {
        right[lane % 4 * 2 + i / 2 * 8 + i % 2][lane / 4] =
            widen(lanes[0]->precision, lanes[lane]->b[i / 2] >> i % 2 * 16);
      }
    }
    multiply(left_from_registers(lanes[0]->precision, lanes), right[0], 8, product[0]);
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 4; ++i) lanes[lane]->sums[i] += product[lane][i];
    }
  }
};

// Rows of an unswizzled operand whose inputs are contiguous, as [row][16].
struct SharedOperand {
  uint64_t descriptor;
  int first_row, rows;

  std::vector<uint16_t> read() const {
    require((descriptor & ~0x3fff3fff3fffull) == 0, "a descriptor has no swizzle and no field that overflows");
    const auto field = [&](int shift) { return static_cast<uint32_t>(descriptor >> shift & 0x3fff) * 16; };
    const uint32_t start = field(0), next_inputs = field(16), next_rows = field(32);
    std::vector<uint16_t> values(rows * 16);
    for (int i = 0; i < 2 * rows; ++i) {
      const int row = first_row + i / 2;
      std::memcpy(&values[8 * i], shared(start + row / 8 * next_rows + i % 2 * next_inputs + row % 8 * 16, 16, 16), 16);
    }
    return values;
  }
};

struct PendingProduct {
  bool add;
  std::array<float*, kLanes> sums;
  std::vector<float> product;
  std::vector<std::pair<SharedOperand, std::vector<uint16_t>>> operands;

  void deliver() const {
    for (const auto& [operand, values] : operands) {
      require(operand.read() == values, "wgmma's operands do not change until it is waited for");
    }
    const size_t count = product.size() / kLanes;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (size_t i = 0; i < count; ++i) sums[lane][i] = (add ? sums[lane][i] : 0) + product[lane * count + i];
    }
  }
};

struct Copy {
  char* target;
  const void* source;
  size_t bytes;
  uint32_t barrier;
};

struct Barrier {
  int arrivals, missing;
  uint32_t parity = 0;
  size_t bytes = 0;
};

struct Batches {
  std::vector<PendingProduct> open;
  std::deque<std::vector<PendingProduct>> running;
};

std::map<int, Batches> batches_of_warp;
std::map<int, std::vector<Copy>> copies_of_thread;
std::deque<Copy> bulk_copies;
std::map<uint32_t, Barrier> mbarriers;

Batches& batches() { return batches_of_warp[threadIdx.x / kLanes]; }

struct Wgmma {
  Precision precision;
  int columns;
  bool add;
  float* sums;
  const uint32_t* a;
  uint64_t a_descriptor, b_descriptor;

  static void run(Wgmma* const* lanes) {
    const Wgmma& first = *lanes[0];
    PendingProduct pending{first.add, {}, std::vector<float>(16 * first.columns), {}};
    for (int lane = 0; lane < kLanes; ++lane) {
      require(lanes[lane]->a_descriptor == first.a_descriptor && lanes[lane]->b_descriptor == first.b_descriptor,
              "a warp's lanes give the same descriptors");
      pending.sums[lane] = lanes[lane]->sums;
    }
    const auto read = [&](const SharedOperand& operand, const auto& store) {
      const std::vector<uint16_t>& values = pending.operands.emplace_back(operand, operand.read()).second;
      for (size_t i = 0; i < values.size(); ++i) store(i / 16, i % 16, widen(first.precision, values[i]));
    };
    Left left;
    if (first.a) {
      left = left_from_registers(first.precision, lanes);
    } else {
      read({first.a_descriptor, static_cast<int>(threadIdx.x / kLanes % 4 * 16), 16},
           [&](int row, int input, float value) { left[row][input] = value; });
    }
    float right[16 * 256];
    read({first.b_descriptor, 0, first.columns},
         [&](int column, int input, float value) { right[input * first.columns + column] = value; });
    multiply(left, right, first.columns, pending.product.data());
    batches().open.push_back(std::move(pending));
  }
};

struct EndBatch {
  static void run(EndBatch* const*) { batches().running.push_back(std::exchange(batches().open, {})); }
};

struct WaitForBatches {
  size_t pending;

  static void run(WaitForBatches* const* lanes) {
    for (auto& running = batches().running; running.size() > lanes[0]->pending; running.pop_front()) {
      for (const PendingProduct& product : running.front()) product.deliver();
    }
  }
};

Barrier& mbarrier(uint32_t address) {
  require(mbarriers.count(address), "an mbarrier is initialised before use");
  return mbarriers.at(address);
}

void advance_if_complete(Barrier& barrier) {
  if (barrier.missing == 0 && barrier.bytes == 0) barrier.missing = barrier.arrivals, barrier.parity ^= 1;
  note_progress();
}

Copy start_copy(uint32_t target, const void* source, size_t bytes, uint32_t barrier) {
  require(reinterpret_cast<uintptr_t>(source) % 16 == 0 && bytes % 16 == 0, "an asynchronous copy is aligned");
  return {static_cast<char*>(std::memset(shared(target, bytes, 16), 0xff, bytes)), source, bytes, barrier};
}

}  // namespace

uint32_t round_pair(Precision precision, float low, float high, bool relu) {
  const auto round = [&](float value) -> uint32_t {
    const uint16_t bits = narrow(precision, relu && value < 0 ? 0 : value);
    return !relu && precision == Precision::kFp16 && std::isinf(widen(precision, bits)) ? 0x7fff : bits;
  };
  return round(low) | round(high) << 16;
}

void load_matrices(uint32_t* matrices, int count, uint32_t row) {
  LoadMatrices instruction{matrices, count, row};
  as_warp(instruction);
}

void mma(Precision precision, float* sums, const uint32_t* a, const uint32_t* b) {
  Mma instruction{precision, sums, a, b};
  as_warp(instruction);
}

void wgmma(Precision precision, int columns, bool add, float* sums, const uint32_t* registers, uint64_t a, uint64_t b) {
  require(capability() == 90, "wgmma runs only on sm_90");
  Wgmma instruction{precision, columns, add, sums, registers, a, b};
  as_warp(instruction);
}

void wait_for_batches(size_t pending) {
  give_way();  // so that a stage released too soon is overwritten
  WaitForBatches instruction{pending};
  as_warp(instruction);
}

bool land_one_bulk_copy() {
  if (bulk_copies.empty()) return false;
  const Copy copy = bulk_copies.front();
  bulk_copies.pop_front();
  std::memcpy(copy.target, copy.source, copy.bytes);
  mbarrier(copy.barrier).bytes -= copy.bytes;
  advance_if_complete(mbarrier(copy.barrier));
  return true;
}

void finish_asynchronous_work() {
  require(bulk_copies.empty() && copies_of_thread.empty(), "a block waits for its copies");
  for (const auto& [warp, left] : batches_of_warp) {
    require(left.open.empty() && left.running.empty(), "a block waits for its products");
  }
  mbarriers.clear();
}

}  // namespace emulator

namespace symnet::cuda::ptx {

using namespace emulator;

char* shared_memory() { return shared(kSharedBase, 0, 1); }

uint32_t shared_address(const void* pointer) {
  return kSharedBase + (static_cast<const char*>(pointer) - shared_memory());
}

void copy_async(uint32_t target, const void* source) {
  copies_of_thread[threadIdx.x].push_back(start_copy(target, source, 16, 0));
}

void wait_for_copies() {
  for (const Copy& copy : copies_of_thread[threadIdx.x]) std::memcpy(copy.target, copy.source, copy.bytes);
  copies_of_thread.erase(threadIdx.x);
}

void init_barrier(uint32_t barrier, int arrivals) {
  shared(barrier, 8, 8);
  mbarriers[barrier] = {arrivals, arrivals};
}

void arrive(uint32_t barrier) {
  require(mbarrier(barrier).missing-- > 0, "a phase gets no more arrivals than it expects");
  advance_if_complete(mbarrier(barrier));
}

void wait_for_phase(uint32_t address, uint32_t parity) {
  const Barrier& barrier = mbarrier(address);
  wait_until([&barrier, parity] { return barrier.parity != parity; });
}

void copy_in_bulk(uint32_t target, const void* source, uint32_t bytes, uint32_t barrier) {
  mbarrier(barrier).bytes += bytes;
  arrive(barrier);
  bulk_copies.push_back(start_copy(target, source, bytes, barrier));
}

void sync_warpgroup(int barrier) { sync_threads(barrier, 4 * kLanes); }

void end_batch() {
  EndBatch instruction;
  as_warp(instruction);
}

}  // namespace symnet::cuda::ptx
