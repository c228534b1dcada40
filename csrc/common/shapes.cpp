#include "common/shapes.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>

namespace symnet {
namespace {

std::string text(const Dims& dims) {
  std::string joined;
  for (int64_t size : dims) joined += (joined.empty() ? "" : ", ") + std::to_string(size);
  return "[" + joined + "]";
}

[[noreturn]] void reject(const std::string& name, const std::string& wanted, const Dims& got) {
  throw std::invalid_argument(name + " must have shape " + wanted + ", got " + text(got));
}

void check_rows(const char* name, const Dims& got, int64_t width) {
  if (got.size() != 2 || got[1] != width) reject(name, "[B, " + std::to_string(width) + "]", got);
}

}  // namespace

void require_filled(const std::string& name, const Dims& got, size_t rank, const std::string& wanted) {
  if (got.size() != rank || std::count(got.begin(), got.end(), 0)) reject(name, wanted + " with no size 0", got);
}

Shape leading_shape(const std::string& prefix, const Dims& gate, const Dims& shift) {
  require_filled(prefix + "gate", gate, 3, "[2, A, D]");
  require_filled(prefix + "shift", shift, 3, "[2, A, H]");
  return {gate[1], gate[2], shift[2]};
}

int64_t elements(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

void check_dims(const std::string& name, const Dims& got, const Dims& wanted) {
  if (got != wanted) reject(name, text(wanted), got);
}

Shape check_plain(const WeightDims& dims) {
  const Shape shape = leading_shape("", dims[0], dims[1]);
  const auto [a, d, h] = shape;
  const WeightDims wanted{{{2, a, d}, {2, a, h}, {2, h, d}, {2, d, h}, {2, d}}};
  for (size_t i = 0; i < wanted.size(); ++i) check_dims(kWeightNames[i], dims[i], wanted[i]);
  return shape;
}

void check_packed_count(size_t got, size_t wanted) {
  if (got == wanted) return;
  throw std::invalid_argument("packed must be the " + std::to_string(wanted) + " arrays that pack returned, got " +
                              std::to_string(got));
}

Shape check_packed(const std::vector<Dims>& dims, std::vector<Dims> (*layout)(const Shape&)) {
  check_packed_count(dims.size(), layout({1, 1, 1}).size());
  const Shape shape = leading_shape("packed ", dims[0], dims[1]);
  const std::vector<Dims> wanted = layout(shape);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (dims[i] != wanted[i]) reject("packed[" + std::to_string(i) + "]", text(wanted[i]), dims[i]);
  }
  return shape;
}

void check_embeddings(const Dims& f, const Shape& shape) { check_rows("f", f, shape.width); }

void check_layer(const Dims& weight, const Dims& bias) {
  require_filled("weight", weight, 2, "[outputs, inputs]");
  check_dims("bias", bias, {weight[0]});
}

void check_layer_input(const Dims& x, int64_t inputs) { check_rows("x", x, inputs); }

void check_attribute(const Dims& attribute, int64_t images) { check_dims("attribute", attribute, {images}); }

void check_indices(const int64_t* attribute, int64_t first_row, int64_t count, const Shape& shape) {
  for (int64_t i = 0; i < count; ++i) {
    if (attribute[i] < 0 || attribute[i] >= shape.attributes) {
      throw std::invalid_argument("attribute must hold indices from 0 to " + std::to_string(shape.attributes - 1) +
                                  ", got " + std::to_string(attribute[i]) + " in row " + std::to_string(first_row + i));
    }
  }
}

void check_candidates(const Dims& candidates) { require_filled("candidates", candidates, 1, "[P]"); }

void check_pair_scores(const Dims& attribute_scores, const Dims& object_scores, const Dims& pair_bias, int64_t k) {
  require_filled("pair_bias", pair_bias, 2, "[A, O]");
  if (attribute_scores.size() != 2) reject("attribute_scores", "[B, A]", attribute_scores);
  check_dims("attribute_scores", attribute_scores, {attribute_scores[0], pair_bias[0]});
  check_dims("object_scores", object_scores, {attribute_scores[0], pair_bias[1]});
  const int64_t pairs = pair_bias[0] * pair_bias[1];
  if (k < 1 || k > pairs) {
    throw std::invalid_argument("k must be from 1 to " + std::to_string(pairs) + ", got " + std::to_string(k));
  }
}

}  // namespace symnet
