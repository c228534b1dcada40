#include "cpu/shapes.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace symnet::cpu {
namespace {

std::string text(const Dims& dims) {
  std::string joined;
  for (int64_t size : dims) joined += (joined.empty() ? "" : ", ") + std::to_string(size);
  return "[" + joined + "]";
}

[[noreturn]] void reject(const std::string& name, const std::string& wanted, const Dims& got) {
  throw std::invalid_argument(name + " must have shape " + wanted + ", got " + text(got));
}

void require(const std::string& name, const Dims& got, const Dims& wanted) {
  if (got != wanted) reject(name, text(wanted), got);
}

void require_filled(const std::string& name, const Dims& got, size_t rank, const std::string& wanted) {
  if (got.size() != rank || std::count(got.begin(), got.end(), 0)) reject(name, wanted + " with no size 0", got);
}

Shape leading_shape(const std::string& prefix, const Dims& gate, const Dims& shift) {
  require_filled(prefix + "gate", gate, 3, "[2, A, D]");
  require_filled(prefix + "shift", shift, 3, "[2, A, H]");
  return {gate[1], gate[2], shift[2]};
}

}  // namespace

Shape check_plain(const WeightDims& dims) {
  const Shape shape = leading_shape("", dims[0], dims[1]);
  const auto [a, d, h] = shape;
  const WeightDims wanted{{{2, a, d}, {2, a, h}, {2, h, d}, {2, d, h}, {2, d}}};
  for (size_t i = 0; i < wanted.size(); ++i) require(kWeightNames[i], dims[i], wanted[i]);
  return shape;
}

Shape check_packed(const std::vector<Dims>& dims) {
  if (dims.size() != kWeightNames.size()) {
    throw std::invalid_argument("packed must be the 5 arrays that pack returned, got " + std::to_string(dims.size()));
  }
  const Shape shape = leading_shape("packed ", dims[0], dims[1]);
  const WeightDims wanted = packed_dims(shape);
  for (size_t i = 0; i < wanted.size(); ++i) require(std::string("packed ") + kWeightNames[i], dims[i], wanted[i]);
  return shape;
}

WeightDims packed_dims(const Shape& shape) {
  const auto [a, d, h] = shape;
  return {{{2, a, d}, {2, a, padded(h)}, {2, panels(h), d, kPanel}, {2, panels(d), padded(h), kPanel}, {2, padded(d)}}};
}

void check_embeddings(const Dims& f, const Shape& shape) {
  if (f.size() != 2 || f[1] != shape.width) reject("f", "[B, " + std::to_string(shape.width) + "]", f);
}

void check_attribute(const Dims& attribute, int64_t images) { require("attribute", attribute, {images}); }

void check_pair_scores(const Dims& attribute_scores, const Dims& object_scores, const Dims& pair_bias, int64_t k) {
  require_filled("pair_bias", pair_bias, 2, "[A, O]");
  if (attribute_scores.size() != 2) reject("attribute_scores", "[B, A]", attribute_scores);
  require("attribute_scores", attribute_scores, {attribute_scores[0], pair_bias[0]});
  require("object_scores", object_scores, {attribute_scores[0], pair_bias[1]});
  const int64_t pairs = pair_bias[0] * pair_bias[1];
  if (k < 1 || k > pairs) {
    throw std::invalid_argument("k must be from 1 to " + std::to_string(pairs) + ", got " + std::to_string(k));
  }
}

}  // namespace symnet::cpu
