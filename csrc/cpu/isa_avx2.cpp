// 16 registers of 8 floats: 6 rows x 16 columns take 12, a line of weights 2 and the broadcast input 1.
#include "cpu/vector_kernels.h"

const symnet::cpu::VectorKernels symnet::cpu::kAvx2Kernels = vector_kernels<8, 6, 1>();
