// The sm_80 instructions that CUDA C++ does not expose. With ptx_hopper.cuh, this is all the inline assembly;
// tests/emulator replaces both files to run the kernels on a CPU. Shared addresses are 32-bit offsets.
#pragma once

#include <cstdint>

#include "cuda/layout.h"

namespace symnet::cuda::ptx {

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Rounds two values into one register of operands. A value beyond fp16's range becomes NaN: as an infinity it could
// drive a hidden unit to -inf, which the ReLU would hide.
template <Precision kPrecision>
__device__ __forceinline__ uint32_t to_operands(float low, float high) {
  uint32_t pair;
  if constexpr (kPrecision == Precision::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    asm("fma.rn.f16x2 %0, %0, %1, %0;" : "+r"(pair) : "r"(0));  // x * 0 + x
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// The same after a ReLU that keeps NaN. An overflow gives +inf, which reaches every column of the row.
template <Precision kPrecision>
__device__ __forceinline__ uint32_t relu_to_operands(float low, float high) {
  uint32_t pair;
  if constexpr (kPrecision == Precision::kFp16) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// A pointer whose origin the compiler cannot see. It then adds constant offsets to it, and does not rebuild each
// address.
template <typename T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Read-only values from global memory, or zeros unless `available` is positive. As C++, each would be a branch.
__device__ __forceinline__ float load_or_zero(const float* source, int available) {
  float value = 0;
  asm("{.reg .pred p; setp.gt.s32 p, %2, 0; @p ld.global.nc.f32 %0, [%1];}"
      : "+f"(value)
      : "l"(source), "r"(available));
  return value;
}

__device__ __forceinline__ float2 load_or_zero(const float2* source, int available) {
  float2 pair = make_float2(0, 0);
  asm("{.reg .pred p; setp.gt.s32 p, %3, 0; @p ld.global.nc.v2.f32 {%0, %1}, [%2];}"
      : "+f"(pair.x), "+f"(pair.y)
      : "l"(source), "r"(available));
  return pair;
}

// Starts a copy of 16 bytes from global to shared memory.
__device__ __forceinline__ void copy_async(uint32_t target, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads 8 x 8 matrices of operands. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ __forceinline__ void load_matrices(uint32_t (&m)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices(uint32_t (&m)[2], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(m[0]), "=r"(m[1])
               : "r"(row)
               : "memory");
}

// sums[16 x 8] += a[16 x 16] b[16 x 8], in 4, 4 and 2 registers of each lane.
template <Precision kPrecision>
__device__ __forceinline__ void mma(float* sums, const uint32_t* a, const uint32_t* b) {
#define SYMNET_MMA(TYPE)                                                              \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kPrecision == Precision::kFp16) {
    SYMNET_MMA("f16");
  } else {
    SYMNET_MMA("bf16");
  }
#undef SYMNET_MMA
}

}  // namespace symnet::cuda::ptx
