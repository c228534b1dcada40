// symnet_fast._C: the CPU kernels on NumPy arrays, and the facts of the build. It holds no torch types.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/resize.h"
#include "cpu/std_threads.h"
#include "python/cuda_module.h"

namespace py = pybind11;

namespace symnet::python {
namespace {

constexpr int kContiguous = py::array::c_style | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
template <typename T>
using Array = py::array_t<T, kContiguous>;
using PackedArrays = std::vector<py::array>;
using Floats = Array<float>;
using Indices = Array<int64_t>;
using ThreadCount = std::optional<int64_t>;
using IsaName = std::optional<std::string>;

Dims dims(const py::array& array) { return {array.shape(), array.shape() + array.ndim()}; }

// A contiguous, aligned array, copied only if it has to be. Types are never converted.
template <typename T>
Array<T> checked(const std::string& name, const py::array& array) {
  if (!py::isinstance<py::array_t<T>>(array)) {
    throw std::invalid_argument(name + " must have dtype " + std::string(py::str(py::dtype::of<T>())) + ", got " +
                                std::string(py::str(array.dtype())));
  }
  return Array<T>(array);
}

// In the order of cpu::Element. NumPy has no bfloat16, so uint16 holds its bits.
std::array<py::dtype, 4> element_types() {
  return {py::dtype::of<float>(), py::dtype::of<int8_t>(), py::dtype::of<int16_t>(), py::dtype::of<uint16_t>()};
}

// Fresh arrays that start on a cache line, as NumPy's own need not; weights off the line slow every load.
PackedArrays allocate_packed(const cpu::Layout& layout) {
  constexpr size_t kLine = 64;
  PackedArrays packed;
  for (const auto& [element, size] : layout) {
    const py::dtype type = element_types()[static_cast<int>(element)];
    Array<uint8_t> storage(static_cast<py::ssize_t>(elements(size) * type.itemsize() + kLine));
    packed.emplace_back(type, size, storage.data() + -reinterpret_cast<uintptr_t>(storage.data()) % kLine, storage);
  }
  return packed;
}

// Makes them contiguous in place, so that they outlive the result.
cpu::Arrays arrays_of(PackedArrays& packed) {
  const auto types = element_types();
  cpu::Arrays arrays;
  for (py::array& array : packed) {
    const auto is_its_type = [&](const py::dtype& type) { return type.equal(array.dtype()); };
    const auto element = std::find_if(types.begin(), types.end(), is_its_type) - types.begin();
    if (!(array = py::array::ensure(array, kContiguous))) throw std::bad_alloc();
    arrays.push_back({{static_cast<cpu::Element>(element), dims(array)}, const_cast<void*>(array.data())});
  }
  return arrays;
}

// Calls kernel(isa, threads) without the GIL.
template <typename Kernel>
void launch(ThreadCount threads, const IsaName& isa, const Kernel& kernel) {
  constexpr int64_t kMostThreads = 1024;
  const int64_t count = threads.value_or(std::max(1u, std::thread::hardware_concurrency()));
  if (count < 1) throw std::invalid_argument("threads must be at least 1, got " + std::to_string(count));
  const cpu::Isa& chosen = isa ? cpu::find_isa(isa->c_str()) : cpu::default_isa();
  py::gil_scoped_release release;
  kernel(chosen, cpu::std_threads(std::min(count, kMostThreads)));
}

PackedArrays pack(py::array gate, py::array shift, py::array w1, py::array w2, py::array bias,
                  const std::string& precision_name) {
  const cpu::Precision precision = cpu::find_precision(precision_name);
  const std::vector<py::array> given{gate, shift, w1, w2, bias};
  std::vector<Floats> plain;
  WeightDims sizes;
  for (size_t i = 0; i < given.size(); ++i) {
    sizes[i] = dims(plain.emplace_back(checked<float>(kWeightNames[i], given[i])));
  }
  const Shape shape = check_plain(sizes);
  PackedArrays packed = allocate_packed(cpu::packed_layout(precision, shape));
  const cpu::Arrays arrays = arrays_of(packed);
  const Weights weights{plain[0].data(), plain[1].data(), plain[2].data(), plain[3].data(), plain[4].data()};
  {
    py::gil_scoped_release release;
    cpu::pack(precision, shape, weights, arrays);
  }
  return packed;
}

py::tuple moving_distances(py::array embeddings, PackedArrays weights, ThreadCount threads, const IsaName& isa) {
  const cpu::Packed packed(arrays_of(weights));
  const Floats f = checked<float>("f", embeddings);
  check_embeddings(dims(f), packed.shape);
  const Dims size{f.shape(0), packed.shape.attributes};
  Floats plus(size), minus(size);
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::moving_distances(chosen, pool, packed, f.data(), size[0], plus.mutable_data(), minus.mutable_data());
  });
  return py::make_tuple(plus, minus);
}

Floats transform(py::array embeddings, py::array attribute_indices, PackedArrays weights, bool decouple,
                 ThreadCount threads, const IsaName& isa) {
  const cpu::Packed packed(arrays_of(weights));
  const Floats f = checked<float>("f", embeddings);
  const Indices attribute = checked<int64_t>("attribute", attribute_indices);
  check_embeddings(dims(f), packed.shape);
  check_attribute(dims(attribute), f.shape(0));
  Floats moved(dims(f));
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::transform(chosen, pool, packed, decouple, f.data(), attribute.data(), f.shape(0), moved.mutable_data());
  });
  return moved;
}

py::tuple top_pairs(py::array attribute_scores, py::array object_scores, py::array pair_bias, int64_t k,
                    ThreadCount threads, const IsaName& isa, const std::optional<py::array>& candidates) {
  const Floats by_attribute = checked<float>("attribute_scores", attribute_scores);
  const Floats by_object = checked<float>("object_scores", object_scores);
  const Floats bias = checked<float>("pair_bias", pair_bias);
  check_pair_scores(dims(by_attribute), dims(by_object), dims(bias), k);
  const Dims size{by_attribute.shape(0), k};
  const PairScores scores{by_attribute.data(), by_object.data(), bias.data(), size[0], bias.shape(0), bias.shape(1)};
  Floats probabilities(size);
  Indices attributes(size), objects(size);
  const TopPairs top{probabilities.mutable_data(), attributes.mutable_data(), objects.mutable_data()};
  const Indices listed = candidates ? checked<int64_t>("candidates", *candidates) : Indices();
  if (candidates) check_candidates(dims(listed));
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    if (!candidates) return cpu::top_pairs(chosen, pool, scores, k, top);
    cpu::top_pairs_among(chosen, pool, scores, listed.data(), listed.shape(0), k, top);
  });
  return py::make_tuple(probabilities, attributes, objects);
}

PackedArrays pack_linear(py::array weight_array, py::array bias_array) {
  const Floats weight = checked<float>("weight", weight_array), bias = checked<float>("bias", bias_array);
  check_layer(dims(weight), dims(bias));
  PackedArrays packed = allocate_packed(cpu::layer_layout(weight.shape(0), weight.shape(1)));
  const cpu::Arrays arrays = arrays_of(packed);
  {
    py::gil_scoped_release release;
    cpu::pack_layer(weight.data(), bias.data(), arrays.data());
  }
  return packed;
}

Floats linear(py::array inputs, PackedArrays weights, bool relu, ThreadCount threads, const IsaName& isa) {
  const cpu::PackedLayer layer(arrays_of(weights));
  const Floats x = checked<float>("x", inputs);
  check_layer_input(dims(x), layer.inputs);
  Floats y(Dims{x.shape(0), layer.outputs});
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::linear(chosen, pool, layer, relu, x.data(), x.shape(0), y.mutable_data());
  });
  return y;
}

Array<uint8_t> stretch(py::array photo, int64_t side, const IsaName& isa) {
  const Array<uint8_t> pixels = checked<uint8_t>("pixels", photo);
  if (pixels.ndim() != 3 || pixels.shape(2) != 4 || pixels.size() == 0 || side < 1) {
    throw std::invalid_argument("pixels must be [height, width, 4], and these and the side at least 1");
  }
  Array<uint8_t> square(Dims{side, side, 3});
  // Every instruction set gives the same bytes, so SYMNET_CPU_ISA has no say.
  const cpu::IsaList all = cpu::compiled_isas();
  const auto is_supported = [](const cpu::Isa& own) { return own.supported; };
  const cpu::Isa& chosen = isa ? cpu::find_isa(isa->c_str()) : *std::find_if(all.begin(), all.end(), is_supported);
  {
    py::gil_scoped_release release;
    cpu::stretch(chosen, pixels.data(), pixels.shape(0), pixels.shape(1), side, square.mutable_data());
  }
  return square;
}

py::dict build_info() {
  using namespace py::literals;
  using Names = std::vector<std::string>;
  py::dict isas, precisions;
  for (const cpu::Isa& isa : cpu::compiled_isas()) {
    isas[isa.name] = py::dict("supported"_a = isa.supported, "automatic"_a = isa.automatic);
    precisions[isa.name] = isa.only_adds ? Names{isa.only_adds} : Names{"fp32", "int8", "bf16"};
  }
#ifdef SYMNET_CUDA_COMPILER
  py::dict cuda("compiler"_a = SYMNET_CUDA_COMPILER, "architectures"_a = std::vector<int>{SYMNET_CUDA_ARCHITECTURES});
#else
  py::dict cuda("compiler"_a = py::none(), "architectures"_a = py::list());
#endif
  cuda["left_out_because"] = *SYMNET_NO_CUDA ? py::cast(SYMNET_NO_CUDA) : py::none();
  return py::dict("compiler"_a = SYMNET_COMPILER, "instruction_sets"_a = isas, "own_kernels"_a = precisions,
                  "cuda"_a = cuda);
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  using namespace py::literals;
  const auto threads = "threads"_a = py::none();
  const auto isa = "isa"_a = py::none();
  m.doc() = "The CPU kernels on float32 NumPy arrays. `threads` defaults to every core and `isa` to instruction_set().";
  m.def("build_info", &build_info, "The compilers, and the instruction sets and GPUs that were built for.");
  m.def("instruction_set", [] { return cpu::default_isa().name; }, "The instruction set that runs by default.");
  m.def("pack", &pack, "Packs folded weights for moving_distances and transform.", "gate"_a, "shift"_a, "w1"_a, "w2"_a,
        "bias"_a, "precision"_a = "fp32");
  m.def("moving_distances", &moving_distances, "Returns d+ and d-, each [B, A].", "f"_a, "packed"_a, py::kw_only(),
        threads, isa);
  m.def("transform", &transform, "CoN, or DecoN if `decouple`, with one attribute a row. Returns [B, D].", "f"_a,
        "attribute"_a, "packed"_a, "decouple"_a, py::kw_only(), threads, isa);
  m.def("top_pairs", &top_pairs, "Returns probabilities, attributes and objects, each [B, k].", "attribute_scores"_a,
        "object_scores"_a, "pair_bias"_a, "k"_a, py::kw_only(), threads, isa, "candidates"_a = py::none());
  m.def("pack_linear", &pack_linear, "Rounds a dense layer to 16-bit integers, for linear.", "weight"_a, "bias"_a);
  m.def("linear", &linear, "A packed layer's outputs, [B, outputs].", "x"_a, "packed"_a, "relu"_a = false,
        py::kw_only(), threads, isa);
  m.def("stretch", &stretch, "Resizes uint8 RGBX [H, W, 4] to RGB [side, side, 3], as Pillow's bicubic filter does.",
        "pixels"_a, "side"_a, py::kw_only(), isa);
#ifdef SYMNET_CUDA_COMPILER
  define_cuda(m.def_submodule("cuda"));
#endif
}

}  // namespace symnet::python
