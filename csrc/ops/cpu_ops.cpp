// The operators on CPU tensors: check, allocate, and call the kernels on torch's threads.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/shapes.h"

namespace symnet::ops {
namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

cpu::Threads torch_threads() {
  return {torch::stable::get_num_threads(), [](int64_t count, const std::function<void()>& work) {
            torch::stable::parallel_for(0, count, 1, [&](int64_t, int64_t) { work(); });
          }};
}

cpu::Dims dims(const Tensor& tensor) { return {tensor.sizes().begin(), tensor.sizes().end()}; }

// A contiguous CPU tensor of the wanted type, copied only if it has to be.
Tensor checked(const std::string& name, const Tensor& tensor, ScalarType wanted = ScalarType::Float) {
  if (!tensor.defined() || !tensor.is_cpu()) throw std::invalid_argument(name + " must be a tensor on the CPU");
  if (tensor.scalar_type() != wanted) {
    throw std::invalid_argument(name + " must have dtype " + (wanted == ScalarType::Float ? "float32" : "int64") +
                                ", got " + torch::headeronly::toString(tensor.scalar_type()));
  }
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

Tensor allocate(const Tensor& like, const cpu::Dims& size, ScalarType type = ScalarType::Float) {
  return torch::stable::new_empty(like, size, type);
}

template <typename T>
cpu::WeightsOf<T> pointers(const std::vector<Tensor>& weights) {
  const auto data = [&](int i) { return static_cast<T*>(weights[i].data_ptr()); };
  return {data(0), data(1), data(2), data(3), data(4)};
}

// Checks the packed weights in place and returns their shape.
cpu::Shape check_packed(std::vector<Tensor>& packed) {
  std::vector<cpu::Dims> sizes;
  for (Tensor& tensor : packed) sizes.push_back(dims(tensor = checked("packed", tensor)));
  return cpu::check_packed(sizes);
}

std::vector<Tensor> pack(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) {
  std::vector<Tensor> plain{gate, shift, w1, w2, bias}, packed;
  cpu::WeightDims sizes;
  for (size_t i = 0; i < plain.size(); ++i) sizes[i] = dims(plain[i] = checked(cpu::kWeightNames[i], plain[i]));
  const cpu::Shape shape = cpu::check_plain(sizes);
  for (const cpu::Dims& size : cpu::packed_dims(shape)) packed.push_back(allocate(gate, size));
  cpu::pack(shape, pointers<const float>(plain), pointers<float>(packed));
  return packed;
}

std::tuple<Tensor, Tensor> moving_distances_packed(Tensor f, std::vector<Tensor> packed) {
  const cpu::Shape shape = check_packed(packed);
  f = checked("f", f);
  cpu::check_embeddings(dims(f), shape);
  const Tensor plus = allocate(f, {f.size(0), shape.attributes}), minus = allocate(f, {f.size(0), shape.attributes});
  cpu::moving_distances(cpu::default_isa(), torch_threads(), shape, pointers<const float>(packed),
                        f.const_data_ptr<float>(), f.size(0), plus.mutable_data_ptr<float>(),
                        minus.mutable_data_ptr<float>());
  return {plus, minus};
}

Tensor transform_packed(Tensor f, Tensor attribute, std::vector<Tensor> packed, bool decouple) {
  const cpu::Shape shape = check_packed(packed);
  f = checked("f", f);
  attribute = checked("attribute", attribute, ScalarType::Long);
  cpu::check_embeddings(dims(f), shape);
  cpu::check_attribute(dims(attribute), f.size(0));
  const Tensor moved = allocate(f, dims(f));
  cpu::transform(cpu::default_isa(), torch_threads(), shape, pointers<const float>(packed), decouple,
                 f.const_data_ptr<float>(), attribute.const_data_ptr<int64_t>(), f.size(0),
                 moved.mutable_data_ptr<float>());
  return moved;
}

std::tuple<Tensor, Tensor> moving_distances(Tensor f, Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) {
  return moving_distances_packed(f, pack(gate, shift, w1, w2, bias));
}

Tensor transform(Tensor f, Tensor attribute, Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias,
                 bool decouple) {
  return transform_packed(f, attribute, pack(gate, shift, w1, w2, bias), decouple);
}

std::tuple<Tensor, Tensor, Tensor> top_pairs(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias,
                                             int64_t k) {
  attribute_scores = checked("attribute_scores", attribute_scores);
  object_scores = checked("object_scores", object_scores);
  pair_bias = checked("pair_bias", pair_bias);
  cpu::check_pair_scores(dims(attribute_scores), dims(object_scores), dims(pair_bias), k);
  const cpu::PairScores scores{attribute_scores.const_data_ptr<float>(),
                               object_scores.const_data_ptr<float>(),
                               pair_bias.const_data_ptr<float>(),
                               attribute_scores.size(0),
                               pair_bias.size(0),
                               pair_bias.size(1)};
  const Tensor probabilities = allocate(pair_bias, {scores.images, k});
  const Tensor attributes = allocate(pair_bias, {scores.images, k}, ScalarType::Long);
  const Tensor objects = allocate(pair_bias, {scores.images, k}, ScalarType::Long);
  cpu::top_pairs(cpu::default_isa(), torch_threads(), scores, k,
                 {probabilities.mutable_data_ptr<float>(), attributes.mutable_data_ptr<int64_t>(),
                  objects.mutable_data_ptr<int64_t>()});
  return {probabilities, attributes, objects};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(symnet_fast, CPU, m) {
  m.impl("pack", TORCH_BOX(&pack));
  m.impl("moving_distances", TORCH_BOX(&moving_distances));
  m.impl("moving_distances_packed", TORCH_BOX(&moving_distances_packed));
  m.impl("transform", TORCH_BOX(&transform));
  m.impl("transform_packed", TORCH_BOX(&transform_packed));
  m.impl("top_pairs", TORCH_BOX(&top_pairs));
}

}  // namespace symnet::ops
