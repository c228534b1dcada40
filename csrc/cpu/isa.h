// Run-time choice between the builds of the vector code.
#pragma once

#include <cstdint>

#include "cpu/layout.h"
#include "cpu/rounded/layout.h"

namespace symnet::cpu {

// What vector_kernels.h compiles once for each instruction set.
struct VectorKernels {
  int64_t block_rows;  // tiles are fastest at multiples of this
  void (*move_tile)(const Tile& tile, float* scratch);
  // max(x + y)
  float (*max_of_sum)(const float* x, const float* y, int64_t n);
  // sum(exp(x + y + offset - peak)), added in that order so that the largest term is exactly exp(0)
  float (*sum_of_exp)(const float* x, const float* y, float offset, float peak, int64_t n);
  // blended[i] = sum(weights[line] * lines[line][i]), as resize.h lays them out
  void (*blend_lines)(const uint8_t* lines, int64_t length, const int32_t* weights, int64_t count, uint8_t* blended);
};

extern const VectorKernels kPortableKernels, kAvx2Kernels, kAvx512Kernels;

struct Isa {
  const char* name;
  const VectorKernels* kernels;
  const rounded::TileKernels* tiles;
  rounded::Products products;
  const char* only_adds;  // the precision in which it differs from a later one in the list, or null for all of them
  bool supported;         // by this processor
  bool automatic;         // false for one that must pass a self-check before it runs, and has not
};

struct IsaList {
  const Isa *first, *last;
  const Isa* begin() const { return first; }
  const Isa* end() const { return last; }
};

// Every instruction set in this build, fastest first.
IsaList compiled_isas();

// Throws std::invalid_argument if the name is unknown, the processor lacks the instructions, or they fail the
// self-check.
const Isa& find_isa(const char* name);

// The one that SYMNET_CPU_ISA names, or else the fastest that is supported and automatic.
const Isa& default_isa();

}  // namespace symnet::cpu
