// The shape checks that stand between any binding and the kernels. A failed check throws std::invalid_argument.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/layout.h"

namespace symnet::cpu {

using Dims = std::vector<int64_t>;

constexpr std::array<const char*, 5> kWeightNames{"gate", "shift", "w1", "w2", "bias"};
using WeightDims = std::array<Dims, kWeightNames.size()>;

Shape check_plain(const WeightDims& dims);
Shape check_packed(const std::vector<Dims>& dims);  // `hidden` comes back padded, which the kernels treat alike
WeightDims packed_dims(const Shape& shape);

void check_embeddings(const Dims& f, const Shape& shape);
void check_attribute(const Dims& attribute, int64_t images);
void check_pair_scores(const Dims& attribute_scores, const Dims& object_scores, const Dims& pair_bias, int64_t k);

}  // namespace symnet::cpu
