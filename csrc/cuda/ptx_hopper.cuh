// The sm_90a instructions of the wgmma kernel. See ptx.cuh.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/layout.h"

namespace symnet::cuda::ptx {

// An mbarrier completes a phase when `arrivals` threads have arrived and every expected byte has landed.
__device__ __forceinline__ void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Waits until the phase of this parity is complete. On a new barrier, parity 1 passes at once.
__device__ __forceinline__ void wait_for_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{\n.reg .pred done;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra AGAIN;\n}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Arrives at the barrier, and starts a copy from global to shared memory that its phase also waits for.
__device__ __forceinline__ void copy_in_bulk(uint32_t target, const void* source, uint32_t bytes, uint32_t barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(source), "r"(bytes), "r"(barrier)
               : "memory");
}

// Shows this thread's writes to shared memory to wgmma and to bulk copies.
__device__ __forceinline__ void publish_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Barrier 0 is __syncthreads's.
__device__ __forceinline__ void sync_warpgroup(int barrier) {
  asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory");
}

template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// The compiler does not know that wgmma uses its registers after the instruction. This stops it from moving other uses
// of them across this point.
template <typename T, int kCount>
__device__ __forceinline__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(values[i])::"memory");
    } else {
      asm volatile("" : "+r"(values[i])::"memory");
    }
  }
}

// A batch of wgmma products lies between these two, and runs in the background.
__device__ __forceinline__ void begin_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void end_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until only the newest kPending batches may still be running.
template <int kPending>
__device__ __forceinline__ void wait_for_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// wgmma names each of its N / 2 sums as an operand.
#define SYMNET_NAMES_32                                                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define SYMNET_NAMES_76                                                                                            \
  SYMNET_NAMES_32                                                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "    \
  "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, " \
  "%75"
#define SYMNET_SUMS_4(USE, i) USE(sums[i]), USE(sums[i + 1]), USE(sums[i + 2]), USE(sums[i + 3])
#define SYMNET_SUMS_12(USE, i) SYMNET_SUMS_4(USE, i), SYMNET_SUMS_4(USE, i + 4), SYMNET_SUMS_4(USE, i + 8)
#define SYMNET_SUMS_32_AT(USE, i) \
  SYMNET_SUMS_12(USE, i), SYMNET_SUMS_12(USE, i + 12), SYMNET_SUMS_4(USE, i + 24), SYMNET_SUMS_4(USE, i + 28)
#define SYMNET_SUMS_32(USE) SYMNET_SUMS_32_AT(USE, 0)
#define SYMNET_SUMS_76(USE) SYMNET_SUMS_32_AT(USE, 0), SYMNET_SUMS_32_AT(USE, 32), SYMNET_SUMS_12(USE, 64)
#define SYMNET_WGMMA_OF(TYPE, N, COUNT, USE, OPERANDS, ...)                                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" SYMNET_NAMES_##COUNT \
               "}, " OPERANDS ";"                                                                        \
               : SYMNET_SUMS_##COUNT(USE)                                                                \
               : __VA_ARGS__)
#define SYMNET_WGMMA(...)                         \
  if constexpr (kPrecision == Precision::kFp16) { \
    SYMNET_WGMMA_OF("f16", __VA_ARGS__);          \
  } else {                                        \
    SYMNET_WGMMA_OF("bf16", __VA_ARGS__);         \
  }

// sums[64 x 64] = a[64 x 16] b[16 x 64], or += if kAdd, with descriptors of a and b in shared memory.
// The trailing constants say whether to add, then to negate neither operand, and to transpose neither.
template <Precision kPrecision, bool kAdd>
__device__ __forceinline__ void wgmma_from_shared(float* sums, uint64_t a, uint64_t b) {
  if constexpr (kAdd) {
    SYMNET_WGMMA(64, 32, "+f", "%32, %33, 1, 1, 1, 0, 0", "l"(a), "l"(b))
  } else {
    SYMNET_WGMMA(64, 32, "=f", "%32, %33, 0, 1, 1, 0, 0", "l"(a), "l"(b))
  }
}

// sums[64 x kColumns] += a[64 x 16] b[16 x kColumns], with a in 4 registers of each thread.
template <Precision kPrecision, int kColumns>
__device__ __forceinline__ void wgmma_from_registers(float* sums, const uint32_t* a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 152);
  if constexpr (kColumns == 64) {
    SYMNET_WGMMA(64, 32, "+f", "{%32, %33, %34, %35}, %36, 1, 1, 1, 0", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                 "l"(b))
  } else {
    SYMNET_WGMMA(152, 76, "+f", "{%76, %77, %78, %79}, %80, 1, 1, 1, 0", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                 "l"(b))
  }
}

}  // namespace symnet::cuda::ptx
