// Vectors of 4 floats, which every 64-bit processor has.
#include "cpu/vector_kernels.h"

#ifdef __aarch64__
// NEON's 32 registers: 4 rows x 16 columns take 16, leaving room for two lines of weights and their inputs.
constexpr int kRows = 4;
#else
// SSE2's 16 registers: 2 rows x 16 columns take 8, and without a fused multiply-add each product needs one more.
constexpr int kRows = 2;
#endif

const symnet::cpu::VectorKernels symnet::cpu::kPortableKernels = vector_kernels<4, kRows, 1>();
