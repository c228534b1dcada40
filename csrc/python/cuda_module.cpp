// symnet_fast._C.cuda: the CUDA kernels on any array with a __cuda_array_interface__. The caller brings the outputs.
#include "python/cuda_module.h"

#include <pybind11/stl.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "cuda/kernels.h"

namespace py = pybind11;

namespace symnet::python {
namespace {

template <typename T>
struct Array {
  T* data;
  Dims dims;
};

// Reads the arrays of one call, which must share a device.
class Call {
 public:
  explicit Call(uintptr_t stream, std::optional<int> device = std::nullopt)
      : stream_(reinterpret_cast<void*>(stream)), device_(device) {}

  // A const T marks an input. Nothing is ever copied or converted.
  template <typename T>
  Array<T> read(const std::string& name, const py::object& array) {
    const auto reject = [&](const std::string& wanted) { throw std::invalid_argument(name + " must " + wanted); };
    const py::object offered = py::getattr(array, "__cuda_array_interface__", py::none());
    if (offered.is_none()) reject("have a __cuda_array_interface__, as arrays on a GPU do");
    const py::dict interface = offered;
    const auto optional = [&](const char* key) { return interface.attr("get")(key); };

    constexpr bool kFloat = std::is_floating_point_v<T>;
    if (const auto type = interface["typestr"].cast<std::string>(); type != (kFloat ? "<f4" : "<i8")) {
      reject(std::string("have dtype ") + (kFloat ? "float32" : "int64") + ", got " + type);
    }
    const auto [address, read_only] = interface["data"].cast<std::pair<uintptr_t, bool>>();
    const Array<T> found{reinterpret_cast<T*>(address), interface["shape"].cast<Dims>()};
    if (elements(found.dims) == 0) return found;

    if (!optional("mask").is_none()) reject("have no mask");
    if (read_only && !std::is_const_v<T>) reject("be writable");
    if (address % sizeof(T) || !contiguous(found.dims, optional("strides"), sizeof(T))) {
      reject("be contiguous and aligned");
    }
    const std::optional<int> device = cuda::device_of(found.data);
    if (!device) reject("be in a GPU's memory");
    if (device_ && device_ != device) reject("be on GPU " + std::to_string(*device_) + " with the other arguments");
    device_ = device;
    if (const py::object producer = optional("stream"); !producer.is_none()) {
      producers_.push_back(reinterpret_cast<void*>(producer.cast<uintptr_t>()));
    }
    return found;
  }

  template <typename T>
  T* output(const std::string& name, const py::object& array, const Dims& wanted) {
    const Array<T> found = read<T>(name, array);
    check_dims(name, found.dims, wanted);
    return found.data;
  }

  // Calls kernel(stream) without the GIL, after the work that the arrays' own streams hold.
  template <typename Kernel>
  void launch(const Kernel& kernel) const {
    const cuda::Stream stream{device_.value(), stream_};
    py::gil_scoped_release release;
    for (void* producer : producers_) cuda::wait_for(stream, producer);
    kernel(stream);
  }

 private:
  static bool contiguous(const Dims& dims, const py::object& given_strides, int64_t step) {
    if (given_strides.is_none()) return true;
    const Dims strides = given_strides.cast<Dims>();
    for (size_t i = dims.size(); i-- > 0; step *= dims[i]) {
      if (dims[i] > 1 && strides.at(i) != step) return false;
    }
    return true;
  }

  void* stream_;
  std::optional<int> device_;
  std::vector<void*> producers_;
};

struct Packed {
  int device;
  cuda::Packed arrays;
  std::vector<std::shared_ptr<void>> memory;
};

Packed pack(py::object gate, py::object shift, py::object w1, py::object w2, py::object bias,
            const std::string& precision, uintptr_t stream_handle) {
  Call call(stream_handle);
  const py::object given[] = {gate, shift, w1, w2, bias};
  std::vector<const float*> plain;
  WeightDims sizes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto array = call.read<const float>(kWeightNames[i], given[i]);
    plain.push_back(array.data);
    sizes[i] = array.dims;
  }
  Packed packed{0, {check_plain(sizes), cuda::find_precision(precision), {}, nullptr}, {}};
  call.launch([&](const cuda::Stream& stream) {
    packed.device = stream.device;
    for (const Dims& size : cuda::packed_dims(packed.arrays.shape)) {
      packed.memory.push_back(cuda::allocate(stream.device, elements(size) * sizeof(float)));
    }
    const auto data = [&](int i) { return static_cast<float*>(packed.memory[i].get()); };
    packed.arrays.weights = {data(0), data(1), data(2), data(3), data(4)};
    packed.arrays.tiles = data(5);
    cuda::pack(stream, {plain[0], plain[1], plain[2], plain[3], plain[4]}, packed.arrays);
    cuda::synchronize(stream);  // so that any stream may use the result
  });
  return packed;
}

cuda::Kernel find_kernel(const std::optional<std::string>& name) {
  if (!name) return cuda::Kernel::kAutomatic;
  if (name == "wgmma") return cuda::Kernel::kWgmma;
  if (name == "mma") return cuda::Kernel::kMma;
  throw std::invalid_argument("kernel must be 'wgmma', 'mma' or None, got '" + *name + "'");
}

void moving_distances(py::object embeddings, const Packed& packed, py::object plus_array, py::object minus_array,
                      uintptr_t stream_handle, const std::optional<std::string>& kernel_name) {
  Call call(stream_handle, packed.device);
  const cuda::Kernel kernel = find_kernel(kernel_name);
  const auto f = call.read<const float>("f", embeddings);
  check_embeddings(f.dims, packed.arrays.shape);
  const Dims size{f.dims[0], packed.arrays.shape.attributes};
  float* const plus = call.output<float>("plus", plus_array, size);
  float* const minus = call.output<float>("minus", minus_array, size);
  call.launch([&](const cuda::Stream& stream) {
    cuda::moving_distances(stream, packed.arrays, f.data, size[0], plus, minus, kernel);
  });
}

void transform(py::object embeddings, py::object attribute_indices, const Packed& packed, bool decouple,
               py::object moved_array, uintptr_t stream_handle) {
  Call call(stream_handle, packed.device);
  const auto f = call.read<const float>("f", embeddings);
  const auto attribute = call.read<const int64_t>("attribute", attribute_indices);
  check_embeddings(f.dims, packed.arrays.shape);
  check_attribute(attribute.dims, f.dims[0]);
  float* const moved = call.output<float>("moved", moved_array, f.dims);
  // The kernels read f again after they have begun to write.
  if (const int64_t count = elements(f.dims); moved < f.data + count && f.data < moved + count) {
    throw std::invalid_argument("moved must not overlap f");
  }
  call.launch([&](const cuda::Stream& stream) {
    cuda::transform(stream, packed.arrays, decouple, f.data, attribute.data, f.dims[0], moved);
  });
}

void top_pairs(py::object attribute_scores, py::object object_scores, py::object pair_bias, int64_t k,
               py::object probabilities, py::object attributes, py::object objects, uintptr_t stream_handle) {
  Call call(stream_handle);
  const auto by_attribute = call.read<const float>("attribute_scores", attribute_scores);
  const auto by_object = call.read<const float>("object_scores", object_scores);
  const auto bias = call.read<const float>("pair_bias", pair_bias);
  check_pair_scores(by_attribute.dims, by_object.dims, bias.dims, k);
  const Dims size{by_attribute.dims[0], k};
  const PairScores scores{by_attribute.data, by_object.data, bias.data, size[0], bias.dims[0], bias.dims[1]};
  const TopPairs top{call.output<float>("probabilities", probabilities, size),
                     call.output<int64_t>("attributes", attributes, size),
                     call.output<int64_t>("objects", objects, size)};
  call.launch([&](const cuda::Stream& stream) { cuda::top_pairs(stream, scores, k, top); });
}

}  // namespace

void define_cuda(py::module_ m) {
  using namespace py::literals;
  const auto stream = "stream"_a = 0;
  m.doc() = "The CUDA kernels on contiguous float32 GPU arrays. `stream` is a cudaStream_t as an integer.";
  py::class_<Packed>(m, "Packed", "Weights on one GPU, in the kernels' layout.", py::module_local());
  m.def("why_unusable", &cuda::why_unusable, "Why the kernels cannot run on this GPU, or None.", "device"_a = 0);
  m.def("pack", &pack, "Packs folded weights for moving_distances and transform.", "gate"_a, "shift"_a, "w1"_a, "w2"_a,
        "bias"_a, py::kw_only(), "precision"_a = "fp16", stream);
  m.def("moving_distances", &moving_distances, "Writes d+ and d-, each [B, A].", "f"_a, "packed"_a, "plus"_a, "minus"_a,
        py::kw_only(), stream, "kernel"_a = py::none());
  m.def("transform", &transform, "Writes CoN's output [B, D], or DecoN's if `decouple`.", "f"_a, "attribute"_a,
        "packed"_a, "decouple"_a, "moved"_a, py::kw_only(), stream);
  m.def("top_pairs", &top_pairs, "Writes probabilities, attributes and objects, each [B, k].", "attribute_scores"_a,
        "object_scores"_a, "pair_bias"_a, "k"_a, "probabilities"_a, "attributes"_a, "objects"_a, py::kw_only(), stream);
}

}  // namespace symnet::python
