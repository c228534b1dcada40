// Packs and runs the rounded kernels. cpu/kernels.h is the way in for callers.
#pragma once

#include "cpu/kernels.h"
#include "cpu/rounded/layout.h"

namespace symnet::cpu::rounded {

using Jobs = std::vector<Job>;

// A layer's arrays are its input scales, its matrix and its bias.
Layer layer_in(const Array* packed);
void run_layer(const Isa& isa, const Threads& threads, const Layer& layer, bool relu, const float* x, int64_t rows,
               float* y);

// The transform's arrays are the five of cpu/layout.h with rounded matrices. int8 adds the layer of the mean gates,
// whose outputs are both networks' hidden units.
Layout transform_layout(Precision precision, const Shape& shape);
void pack_transform(Precision precision, const Shape& shape, const Weights& plain, const Arrays& packed);
void run_transform(const Isa& isa, const Threads& threads, const Packed& packed, const Jobs& jobs, int64_t images);

// This thread's, for products of up to these sizes.
Scratch thread_scratch(int64_t most_inputs, int64_t most_outputs);

}  // namespace symnet::cpu::rounded
