// The AVX-512 kernel's source and blocking, compiled for the baseline processor so that its logic runs anywhere.
#include "cpu/isa.h"

namespace symnet::cpu {
extern const VectorKernels kWideBlockKernels;
}

#define kAvx512Kernels kWideBlockKernels
#include "cpu/isa_avx512.cpp"
