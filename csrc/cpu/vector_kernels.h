// Instantiates the vector code for one register file. Each isa_*.cpp does so under its own compiler flags.
#pragma once

#include "cpu/blend_kernel.h"
#include "cpu/isa.h"
#include "cpu/softmax_kernel.h"
#include "cpu/tile_kernel.h"

namespace symnet::cpu {
namespace {

template <int Lanes, int Rows, int Panels>
constexpr VectorKernels vector_kernels() {
  return {Rows, TileKernel<Lanes, Rows, Panels>::run, SoftmaxKernel<Lanes>::max_of_sum,
          SoftmaxKernel<Lanes>::sum_of_exp, BlendKernel<Lanes>::run};
}

}  // namespace
}  // namespace symnet::cpu
