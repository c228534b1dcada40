// 32 registers of 16 floats: 12 rows x 32 columns take 24, two lines of weights 2 and the broadcast input 1.
#include "cpu/vector_kernels.h"

const symnet::cpu::VectorKernels symnet::cpu::kAvx512Kernels = vector_kernels<16, 12, 2>();
