// The operators on CPU tensors, which run the kernels on torch's threads.
#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <utility>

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

// In the order of cpu::Element.
constexpr ScalarType kElementTypes[] = {ScalarType::Float, ScalarType::Char, ScalarType::Short, ScalarType::BFloat16};

// Makes the tensors contiguous in place, so that they outlive the arrays.
cpu::Arrays arrays_of(std::vector<Tensor>& packed) {
  cpu::Arrays arrays;
  arrays.reserve(packed.size());
  for (Tensor& tensor : packed) {
    const ScalarType type = tensor.defined() ? tensor.scalar_type() : ScalarType::Float;
    tensor = kCpu.checked("packed", tensor, type);
    const auto element = std::find(std::begin(kElementTypes), std::end(kElementTypes), type) - kElementTypes;
    arrays.push_back({{static_cast<cpu::Element>(element), dims(tensor)}, tensor.data_ptr()});
  }
  return arrays;
}

std::vector<Tensor> allocate_packed(const Tensor& like, const cpu::Layout& layout) {
  std::vector<Tensor> packed;
  for (const auto& [element, size] : layout)
    packed.push_back(allocate(like, size, kElementTypes[static_cast<int>(element)]));
  return packed;
}

std::vector<Tensor> pack_as(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias, std::string precision_name) {
  const cpu::Precision precision = cpu::find_precision(precision_name);
  std::vector<Tensor> plain{gate, shift, w1, w2, bias};
  const Shape shape = kCpu.check_plain(plain);
  std::vector<Tensor> packed = allocate_packed(gate, cpu::packed_layout(precision, shape));
  cpu::pack(precision, shape, pointers<const float>(plain), arrays_of(packed));
  return packed;
}

std::vector<Tensor> pack(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) {
  return pack_as(gate, shift, w1, w2, bias, "fp32");
}

std::tuple<Tensor, Tensor> moving_distances_packed(Tensor f, std::vector<Tensor> tensors) {
  const cpu::Packed packed(arrays_of(tensors));
  return kCpu.moving_distances(f, packed.shape, [&](auto... arrays) {
    cpu::moving_distances(cpu::default_isa(), torch_threads(), packed, arrays...);
  });
}

Tensor transform_packed(Tensor f, Tensor attribute, std::vector<Tensor> tensors, bool decouple) {
  const cpu::Packed packed(arrays_of(tensors));
  return kCpu.transform(f, attribute, packed.shape, [&](auto... arrays) {
    cpu::transform(cpu::default_isa(), torch_threads(), packed, decouple, arrays...);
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

std::tuple<Tensor, Tensor, Tensor> top_pairs_among(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias,
                                                   Tensor candidates, int64_t k) {
  candidates = kCpu.checked("candidates", candidates, ScalarType::Long);
  check_candidates(dims(candidates));
  return kCpu.top_pairs(attribute_scores, object_scores, pair_bias, k, [&](const auto& scores, const auto& top) {
    cpu::top_pairs_among(cpu::default_isa(), torch_threads(), scores, candidates.const_data_ptr<int64_t>(),
                         candidates.size(0), k, top);
  });
}

std::vector<Tensor> pack_linear(Tensor weight, Tensor bias) {
  weight = kCpu.checked("weight", weight), bias = kCpu.checked("bias", bias);
  check_layer(dims(weight), dims(bias));
  std::vector<Tensor> packed = allocate_packed(weight, cpu::layer_layout(weight.size(0), weight.size(1)));
  cpu::pack_layer(weight.const_data_ptr<float>(), bias.const_data_ptr<float>(), arrays_of(packed).data());
  return packed;
}

Tensor linear_packed(Tensor x, std::vector<Tensor> tensors, bool relu) {
  const cpu::PackedLayer layer(arrays_of(tensors));
  x = kCpu.checked("x", x);
  check_layer_input(dims(x), layer.inputs);
  const Tensor y = allocate(x, {x.size(0), layer.outputs});
  cpu::linear(cpu::default_isa(), torch_threads(), layer, relu, x.const_data_ptr<float>(), x.size(0),
              y.mutable_data_ptr<float>());
  return y;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> logits(Tensor features, Tensor mean, Tensor gamma_plus, Tensor gamma_minus,
                                                  std::vector<Tensor> transforms, std::vector<Tensor> layers) {
  const auto vector = [](const char* name, Tensor& tensor, int64_t size) {
    check_dims(name, dims(tensor = kCpu.checked(name, tensor)), {size});
    return tensor.const_data_ptr<float>();
  };
  cpu::Packed packed(arrays_of(transforms));
  const int64_t attributes = packed.shape.attributes, width = mean.numel();
  cpu::Model model{std::move(packed),
                   {},
                   vector("mean", mean, width),
                   vector("gamma_plus", gamma_plus, attributes),
                   vector("gamma_minus", gamma_minus, attributes)};
  cpu::Arrays of_layer;
  for (cpu::Array& array : arrays_of(layers)) {
    of_layer.push_back(std::move(array));
    if (of_layer.size() == cpu::PackedLayer::kArrays) model.layers.emplace_back(std::exchange(of_layer, {}));
  }
  cpu::check_model(model, width);
  features = kCpu.checked("features", features);
  check_layer_input(dims(features), width);

  const int64_t images = features.size(0);
  const auto rows_of = [&](int64_t columns) { return allocate(features, {images, columns}); };
  const Tensor plus = rows_of(attributes), minus = rows_of(attributes), of_attributes = rows_of(attributes);
  const Tensor of_objects = rows_of(model.layers[2].outputs);
  const auto data = [](const Tensor& tensor) { return tensor.mutable_data_ptr<float>(); };
  cpu::logits(cpu::default_isa(), torch_threads(), model, features.const_data_ptr<float>(), images,
              {data(plus), data(minus), data(of_attributes), data(of_objects)});
  return {plus, minus, of_attributes, of_objects};
}

std::tuple<Tensor, Tensor> distances_among(Tensor f, Tensor attribute, std::vector<Tensor> tensors) {
  const cpu::Packed packed(arrays_of(tensors));
  f = kCpu.checked("f", f), attribute = kCpu.checked("attribute", attribute, ScalarType::Long);
  check_embeddings(dims(f), packed.shape);
  const Dims size{f.size(0), attribute.dim() == 2 ? attribute.size(1) : 1};
  check_dims("attribute", dims(attribute), size);
  const Tensor plus = allocate(f, size), minus = allocate(f, size);
  cpu::distances_among(cpu::default_isa(), torch_threads(), packed, f.const_data_ptr<float>(),
                       attribute.const_data_ptr<int64_t>(), size[0], size[1], plus.mutable_data_ptr<float>(),
                       minus.mutable_data_ptr<float>());
  return {plus, minus};
}

}  // namespace

// For the Python scorer alone. No file names them, so they may change.
STABLE_TORCH_LIBRARY(_symnet_fast_cpu, m) {
  m.def(
      "logits(Tensor features, Tensor mean, Tensor gamma_plus, Tensor gamma_minus, Tensor[] transforms, Tensor[] "
      "layers)"
      " -> (Tensor, Tensor, Tensor, Tensor)");
  m.def("distances_among(Tensor f, Tensor attribute, Tensor[] packed) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(_symnet_fast_cpu, CPU, m) {
  m.impl("logits", TORCH_BOX(&logits));
  m.impl("distances_among", TORCH_BOX(&distances_among));
}

STABLE_TORCH_LIBRARY_IMPL(symnet_fast, CPU, m) {
  m.impl("pack", TORCH_BOX(&pack));
  m.impl("moving_distances", TORCH_BOX(&moving_distances));
  m.impl("moving_distances_packed", TORCH_BOX(&moving_distances_packed));
  m.impl("transform", TORCH_BOX(&transform));
  m.impl("transform_packed", TORCH_BOX(&transform_packed));
  m.impl("top_pairs", TORCH_BOX(&top_pairs));
  m.impl("pack_as", TORCH_BOX(&pack_as));
  m.impl("pack_linear", TORCH_BOX(&pack_linear));
  m.impl("linear_packed", TORCH_BOX(&linear_packed));
  m.impl("top_pairs_among", TORCH_BOX(&top_pairs_among));
}

}  // namespace symnet::ops
