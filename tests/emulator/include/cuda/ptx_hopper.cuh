// Stands in for csrc/cuda/ptx_hopper.cuh.
#pragma once

#include "cuda/ptx.cuh"

namespace emulator {

// The left operand is in `registers`, or else where `a` describes.
void wgmma(Precision precision, int columns, bool add, float* sums, const uint32_t* registers, uint64_t a, uint64_t b);
void wait_for_batches(size_t pending);

}  // namespace emulator

namespace symnet::cuda::ptx {

void init_barrier(uint32_t barrier, int arrivals);
void arrive(uint32_t barrier);
void wait_for_phase(uint32_t barrier, uint32_t parity);
void copy_in_bulk(uint32_t target, const void* source, uint32_t bytes, uint32_t barrier);
void sync_warpgroup(int barrier);
void end_batch();

inline void begin_batch() { __syncwarp(); }
inline void publish_writes() {}

template <int>
void shrink_registers() {}

template <int>
void grow_registers() {}

template <typename T>
void pin(T&) {}

template <int kPending>
void wait_for_batches() {
  emulator::wait_for_batches(kPending);
}

template <Precision kPrecision, bool kAdd>
void wgmma_from_shared(float* sums, uint64_t a, uint64_t b) {
  emulator::wgmma(kPrecision, 64, kAdd, sums, nullptr, a, b);
}

template <Precision kPrecision, int kColumns>
void wgmma_from_registers(float* sums, const uint32_t* a, uint64_t b) {
  emulator::wgmma(kPrecision, kColumns, true, sums, a, 0, b);
}

}  // namespace symnet::cuda::ptx
