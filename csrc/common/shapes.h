// The checks that stand between any binding and the kernels. A failed check throws std::invalid_argument.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/arguments.h"

namespace symnet {

using Dims = std::vector<int64_t>;

constexpr std::array<const char*, 5> kWeightNames{"gate", "shift", "w1", "w2", "bias"};
using WeightDims = std::array<Dims, kWeightNames.size()>;

int64_t elements(const Dims& dims);
void check_dims(const std::string& name, const Dims& got, const Dims& wanted);
// `wanted` names the dimensions, for the message.
void require_filled(const std::string& name, const Dims& got, size_t rank, const std::string& wanted);

Shape leading_shape(const std::string& prefix, const Dims& gate, const Dims& shift);
Shape check_plain(const WeightDims& dims);
void check_packed_count(size_t got, size_t wanted);
// `layout` gives the sizes of the arrays that pack makes. `hidden` comes back padded, which the kernels treat alike.
Shape check_packed(const std::vector<Dims>& dims, std::vector<Dims> (*layout)(const Shape&));

void check_embeddings(const Dims& f, const Shape& shape);
void check_layer(const Dims& weight, const Dims& bias);
void check_layer_input(const Dims& x, int64_t inputs);
void check_attribute(const Dims& attribute, int64_t images);
// `attribute` is in host memory, and holds the indices of `count` rows from `first_row` on.
void check_indices(const int64_t* attribute, int64_t first_row, int64_t count, const Shape& shape);
void check_candidates(const Dims& candidates);
void check_pair_scores(const Dims& attribute_scores, const Dims& object_scores, const Dims& pair_bias, int64_t k);

}  // namespace symnet
