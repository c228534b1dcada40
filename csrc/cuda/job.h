// One launch of a transform kernel, and the three kernels that can run it.
#pragma once

#include <cstdint>

#include "cuda/launch.h"

namespace symnet::cuda {

// Counts fit an int, because transform.cpp cuts a call into slabs of images. Offsets into arrays are 64-bit.
struct Job {
  Weights weights;  // packed
  const char* tiles;
  int attributes, width, hidden;  // `hidden` is padded and `width` is not

  const float* f;
  int images;
  bool aligned;  // whether every even column of f and gate starts on 8 bytes
  // With `attribute`, row r is (f[r], attribute[r]), and a network's output is [images, width].
  // Without, there is a row for every (image, attribute), and a network's output is [images, attributes] distances.
  const int64_t* attribute;
  int rows;  // of each network

  int first_network, networks;
  float *coupled, *decoupled;  // the outputs of networks 0 and 1
};

constexpr int kWidestWgmma = 304;

void run_wgmma(const Launcher& launcher, Precision precision, const Job& job);  // distances of aligned jobs only
void run_mma(const Launcher& launcher, Precision precision, const Job& job);
// With `only_overflowed`, it computes just the rows whose output holds a value that is not finite.
void run_fp32(const Launcher& launcher, const Job& job, bool only_overflowed);

}  // namespace symnet::cuda
