// The operators' signatures. Programs and exported models depend on them: add defaulted arguments, change nothing.
// docs/backends.md describes them; symnet_fast/ops/registration.py adds the fake and autograd rules.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(symnet_fast, m) {
  m.def("pack(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) -> Tensor[]");
  m.def(
      "moving_distances(Tensor f, Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias)"
      " -> (Tensor plus, Tensor minus)");
  m.def("moving_distances_packed(Tensor f, Tensor[] packed) -> (Tensor plus, Tensor minus)");
  m.def(
      "transform(Tensor f, Tensor attribute, Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias,"
      " bool decouple) -> Tensor");
  m.def("transform_packed(Tensor f, Tensor attribute, Tensor[] packed, bool decouple) -> Tensor");
  m.def(
      "top_pairs(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias, int k)"
      " -> (Tensor probabilities, Tensor attributes, Tensor objects)");

  // These run only on the CPU.
  m.def("pack_as(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias, str precision) -> Tensor[]");
  m.def("pack_linear(Tensor weight, Tensor bias) -> Tensor[]");
  m.def("linear_packed(Tensor x, Tensor[] packed, bool relu) -> Tensor");
  m.def(
      "top_pairs_among(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias, Tensor candidates, int k)"
      " -> (Tensor probabilities, Tensor attributes, Tensor objects)");
}
