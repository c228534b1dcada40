// Rounds a matrix of floats into the layout that layout.h describes.
#pragma once

#include "cpu/rounded/layout.h"

namespace symnet::cpu::rounded {

// `weights` is [outputs, inputs]. `input_offset` is what will have been added to every input.
// An output with a weight that is not finite gets a scale of NaN.
void round_matrix(Operand operand, const float* weights, int64_t outputs, int64_t inputs, int input_offset,
                  Word* packed);

}  // namespace symnet::cpu::rounded
