// The operators on CPU tensors, which run the kernels on torch's threads.
#include <torch/csrc/stable/library.h>

#include "cpu/kernels.h"
#include "ops/tensors.h"

namespace symnet::ops {
namespace {

constexpr Place kCpu{Place::kCpu};

cpu::Threads torch_threads() {
  return {torch::stable::get_num_threads(), [](int64_t count, const std::function<void()>& work) {
            torch::stable::parallel_for(0, count, 1, [&](int64_t, int64_t) { work(); });
          }};
}

// Checks the packed weights in place and returns their shape.
Shape check_packed(std::vector<Tensor>& packed) {
  std::vector<Dims> sizes;
  for (Tensor& tensor : packed) sizes.push_back(dims(tensor = kCpu.checked("packed", tensor)));
  return symnet::check_packed(sizes, cpu::packed_dims);
}

std::vector<Tensor> pack(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) {
  std::vector<Tensor> plain{gate, shift, w1, w2, bias}, packed;
  const Shape shape = kCpu.check_plain(plain);
  for (const Dims& size : cpu::packed_dims(shape)) packed.push_back(allocate(gate, size));
  cpu::pack(shape, pointers<const float>(plain), pointers<float>(packed));
  return packed;
}

std::tuple<Tensor, Tensor> moving_distances_packed(Tensor f, std::vector<Tensor> packed) {
  const Shape shape = check_packed(packed);
  return kCpu.moving_distances(f, shape, [&](auto... arrays) {
    cpu::moving_distances(cpu::default_isa(), torch_threads(), shape, pointers<const float>(packed), arrays...);
  });
}

Tensor transform_packed(Tensor f, Tensor attribute, std::vector<Tensor> packed, bool decouple) {
  const Shape shape = check_packed(packed);
  return kCpu.transform(f, attribute, shape, [&](auto... arrays) {
    cpu::transform(cpu::default_isa(), torch_threads(), shape, pointers<const float>(packed), decouple, arrays...);
  });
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
  return kCpu.top_pairs(attribute_scores, object_scores, pair_bias, k, [&](const auto& scores, const auto& top) {
    cpu::top_pairs(cpu::default_isa(), torch_threads(), scores, k, top);
  });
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
