// The part of each operator that the CPU and CUDA versions share: check the tensors, allocate, and hand over pointers.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "common/shapes.h"

namespace symnet::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline Dims dims(const Tensor& tensor) { return {tensor.sizes().begin(), tensor.sizes().end()}; }

inline Tensor allocate(const Tensor& like, const Dims& size, ScalarType type = ScalarType::Float) {
  return torch::stable::new_empty(like, size, type);
}

template <typename T>
WeightsOf<T> pointers(const std::vector<Tensor>& weights) {
  const auto data = [&](int i) { return static_cast<T*>(weights[i].data_ptr()); };
  return {data(0), data(1), data(2), data(3), data(4)};
}

// The device on which a call runs.
struct Place {
  static constexpr int kCpu = -1;
  int gpu;

  // A contiguous tensor of the wanted type, copied only if it has to be.
  Tensor checked(const std::string& name, const Tensor& tensor, ScalarType wanted = ScalarType::Float) const {
    if (!tensor.defined() || !(gpu == kCpu ? tensor.is_cpu() : tensor.is_cuda() && tensor.get_device_index() == gpu)) {
      throw std::invalid_argument(name + " must be on " + (gpu == kCpu ? "the CPU" : "cuda:" + std::to_string(gpu)) +
                                  " with the other arguments");
    }
    if (tensor.scalar_type() != wanted) {
      throw std::invalid_argument(name + " must have dtype " + type_name(wanted) + ", got " +
                                  type_name(tensor.scalar_type()));
    }
    return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
  }

  // Checks plain weights in place and returns their shape.
  Shape check_plain(std::vector<Tensor>& plain) const {
    WeightDims sizes;
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = dims(plain[i] = checked(kWeightNames[i], plain[i]));
    return symnet::check_plain(sizes);
  }

  // Calls kernel(f, images, plus, minus).
  template <typename Kernel>
  std::tuple<Tensor, Tensor> moving_distances(Tensor f, const Shape& shape, const Kernel& kernel) const {
    f = checked("f", f);
    check_embeddings(dims(f), shape);
    const Tensor plus = allocate(f, {f.size(0), shape.attributes}), minus = allocate(f, {f.size(0), shape.attributes});
    kernel(f.const_data_ptr<float>(), f.size(0), plus.mutable_data_ptr<float>(), minus.mutable_data_ptr<float>());
    return {plus, minus};
  }

  // Calls kernel(f, attribute, images, moved).
  template <typename Kernel>
  Tensor transform(Tensor f, Tensor attribute, const Shape& shape, const Kernel& kernel) const {
    f = checked("f", f);
    attribute = checked("attribute", attribute, ScalarType::Long);
    check_embeddings(dims(f), shape);
    check_attribute(dims(attribute), f.size(0));
    const Tensor moved = allocate(f, dims(f));
    kernel(f.const_data_ptr<float>(), attribute.const_data_ptr<int64_t>(), f.size(0), moved.mutable_data_ptr<float>());
    return moved;
  }

  // Calls kernel(scores, top).
  template <typename Kernel>
  std::tuple<Tensor, Tensor, Tensor> top_pairs(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias,
                                               int64_t k, const Kernel& kernel) const {
    attribute_scores = checked("attribute_scores", attribute_scores);
    object_scores = checked("object_scores", object_scores);
    pair_bias = checked("pair_bias", pair_bias);
    check_pair_scores(dims(attribute_scores), dims(object_scores), dims(pair_bias), k);
    const PairScores scores{attribute_scores.const_data_ptr<float>(),
                            object_scores.const_data_ptr<float>(),
                            pair_bias.const_data_ptr<float>(),
                            attribute_scores.size(0),
                            pair_bias.size(0),
                            pair_bias.size(1)};
    const Tensor probabilities = allocate(pair_bias, {scores.images, k});
    const Tensor attributes = allocate(pair_bias, {scores.images, k}, ScalarType::Long);
    const Tensor objects = allocate(pair_bias, {scores.images, k}, ScalarType::Long);
    kernel(scores, TopPairs{probabilities.mutable_data_ptr<float>(), attributes.mutable_data_ptr<int64_t>(),
                            objects.mutable_data_ptr<int64_t>()});
    return {probabilities, attributes, objects};
  }

 private:
  static std::string type_name(ScalarType type) {
    return type == ScalarType::Float  ? "float32"
           : type == ScalarType::Long ? "int64"
                                      : torch::headeronly::toString(type);
  }
};

}  // namespace symnet::ops
