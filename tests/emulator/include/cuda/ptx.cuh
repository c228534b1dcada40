// Stands in for csrc/cuda/ptx.cuh.
#pragma once

#include <cuda_runtime.h>

#include "cuda/layout.h"

namespace emulator {

using symnet::cuda::Precision;

uint32_t round_pair(Precision precision, float low, float high, bool relu);
void load_matrices(uint32_t* matrices, int count, uint32_t row);
void mma(Precision precision, float* sums, const uint32_t* a, const uint32_t* b);

}  // namespace emulator

namespace symnet::cuda::ptx {

char* shared_memory();
uint32_t shared_address(const void* pointer);
void copy_async(uint32_t target, const void* source);
void wait_for_copies();

template <Precision kPrecision>
uint32_t to_operands(float low, float high) {
  return emulator::round_pair(kPrecision, low, high, false);
}

template <Precision kPrecision>
uint32_t relu_to_operands(float low, float high) {
  return emulator::round_pair(kPrecision, low, high, true);
}

template <typename T>
T* opaque(T* pointer) {
  return pointer;
}

template <typename T>
T load_or_zero(const T* source, int available) {
  return available > 0 ? *source : T{};
}

template <int kCount>
void load_matrices(uint32_t (&matrices)[kCount], uint32_t row) {
  emulator::load_matrices(matrices, kCount, row);
}

template <Precision kPrecision>
void mma(float* sums, const uint32_t* a, const uint32_t* b) {
  emulator::mma(kPrecision, sums, a, b);
}

}  // namespace symnet::cuda::ptx
