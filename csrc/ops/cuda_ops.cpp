// The operators on CUDA tensors, which run the kernels on torch's current stream. This is a library of its own, so that
// the CPU operators load under a CPU build of torch.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include "cuda/kernels.h"
#include "ops/tensors.h"

namespace symnet::ops {
namespace {

// Holds a tensor's GPU current for one call.
class Gpu : public Place {
 public:
  Gpu(const std::string& name, const Tensor& tensor) : Place{index_of(name, tensor)}, guard_(gpu) {}

  cuda::Stream stream() const {
    cuda::Stream current{gpu, nullptr};
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(gpu, &current.handle));
    return current;
  }

 private:
  static int index_of(const std::string& name, const Tensor& tensor) {
    if (!tensor.defined() || !tensor.is_cuda()) throw std::invalid_argument(name + " must be on a CUDA device");
    return tensor.get_device_index();
  }

  torch::stable::accelerator::DeviceGuard guard_;
};

struct OperandType {
  ScalarType type;
  cuda::Precision precision;
  const char* name;
};

constexpr OperandType kOperandTypes[] = {{ScalarType::Half, cuda::Precision::kFp16, "fp16"},
                                         {ScalarType::BFloat16, cuda::Precision::kBf16, "bf16"},
                                         {ScalarType::Float, cuda::Precision::kFp32, "fp32"}};

const OperandType& operand_type_of(const std::string& name, const Tensor& tensor) {
  for (const OperandType& operands : kOperandTypes) {
    if (tensor.defined() && tensor.scalar_type() == operands.type) return operands;
  }
  throw std::invalid_argument(name + " must have dtype float16, bfloat16 or float32");
}

cuda::Packed check_packed(const Gpu& gpu, std::vector<Tensor>& packed) {
  std::vector<Dims> sizes;
  for (size_t i = 0; i < packed.size(); ++i) {
    const bool tiles = i + 1 == cuda::kPackedArrays;
    packed[i] = gpu.checked("packed", packed[i], tiles ? operand_type_of("packed", packed[i]).type : ScalarType::Float);
    if (reinterpret_cast<uintptr_t>(packed[i].data_ptr()) % cuda::kPackedAlignment) {
      packed[i] = torch::stable::clone(packed[i]);
    }
    sizes.push_back(dims(packed[i]));
  }
  const Shape shape = symnet::check_packed(sizes, cuda::packed_dims);
  return {shape, operand_type_of("packed", packed.back()).precision, pointers<float>(packed), packed.back().data_ptr()};
}

// From fp32 weights, so that rows that overflow fp16 are redone with the weights unrounded.
std::vector<Tensor> pack_as(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias, std::string precision_name) {
  const Gpu gpu("gate", gate);
  const cuda::Precision precision = cuda::find_precision(precision_name);
  std::vector<Tensor> plain{gate, shift, w1, w2, bias}, packed;
  const Shape shape = gpu.check_plain(plain);
  const std::vector<Dims> sizes = cuda::packed_dims(shape);
  for (size_t i = 0; i + 1 < sizes.size(); ++i) packed.push_back(allocate(gate, sizes[i]));
  for (const OperandType& operands : kOperandTypes) {
    if (operands.precision == precision) packed.push_back(allocate(gate, sizes.back(), operands.type));
  }
  cuda::pack(gpu.stream(), pointers<const float>(plain),
             {shape, precision, pointers<float>(packed), packed.back().data_ptr()});
  return packed;
}

// The dtype of w1 and w2 is the precision.
std::vector<Tensor> pack(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias) {
  const Gpu gpu("gate", gate);
  const OperandType& operands = operand_type_of("w1", w1);
  const auto widened = [&](const char* name, const Tensor& tensor) {
    return torch::stable::to(gpu.checked(name, tensor, operands.type), ScalarType::Float);
  };
  return pack_as(gate, shift, widened("w1", w1), widened("w2", w2), bias, operands.name);
}

std::tuple<Tensor, Tensor> moving_distances_packed(Tensor f, std::vector<Tensor> tensors) {
  const Gpu gpu("f", f);
  const cuda::Packed packed = check_packed(gpu, tensors);
  return gpu.moving_distances(f, packed.shape,
                              [&](auto... arrays) { cuda::moving_distances(gpu.stream(), packed, arrays...); });
}

Tensor transform_packed(Tensor f, Tensor attribute, std::vector<Tensor> tensors, bool decouple) {
  const Gpu gpu("f", f);
  const cuda::Packed packed = check_packed(gpu, tensors);
  return gpu.transform(f, attribute, packed.shape,
                       [&](auto... arrays) { cuda::transform(gpu.stream(), packed, decouple, arrays...); });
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
  const Gpu gpu("attribute_scores", attribute_scores);
  return gpu.top_pairs(attribute_scores, object_scores, pair_bias, k,
                       [&](const auto& scores, const auto& top) { cuda::top_pairs(gpu.stream(), scores, k, top); });
}

}  // namespace

// What a C++ host gets. In Python, symnet_fast/ops/gpu_routing.py puts a choice of backend in front of these.
STABLE_TORCH_LIBRARY_IMPL(symnet_fast, CUDA, m) {
  m.impl("pack", TORCH_BOX(&pack));
  m.impl("moving_distances", TORCH_BOX(&moving_distances));
  m.impl("moving_distances_packed", TORCH_BOX(&moving_distances_packed));
  m.impl("transform", TORCH_BOX(&transform));
  m.impl("transform_packed", TORCH_BOX(&transform_packed));
  m.impl("top_pairs", TORCH_BOX(&top_pairs));
}

// The same functions under private names, which always mean these kernels.
STABLE_TORCH_LIBRARY(_symnet_fast_cuda, m) {
  m.def("pack_as(Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias, str precision) -> Tensor[]");
  m.def("moving_distances_packed(Tensor f, Tensor[] packed) -> (Tensor, Tensor)");
  m.def("transform_packed(Tensor f, Tensor attribute, Tensor[] packed, bool decouple) -> Tensor");
  m.def(
      "top_pairs(Tensor attribute_scores, Tensor object_scores, Tensor pair_bias, int k) -> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(_symnet_fast_cuda, CompositeExplicitAutograd, m) {
  m.impl("pack_as", TORCH_BOX(&pack_as));
  m.impl("moving_distances_packed", TORCH_BOX(&moving_distances_packed));
  m.impl("transform_packed", TORCH_BOX(&transform_packed));
  m.impl("top_pairs", TORCH_BOX(&top_pairs));
}

}  // namespace symnet::ops
