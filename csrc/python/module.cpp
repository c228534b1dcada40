// symnet_fast._C: the CPU kernels on NumPy arrays, and the facts of the build. It holds no torch types.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/std_threads.h"
#include "python/cuda_module.h"

namespace py = pybind11;

namespace symnet::python {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::detail::npy_api::NPY_ARRAY_ALIGNED_>;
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

// A fresh array that starts on a cache line, as NumPy's own need not; weights off the line slow every load.
Floats aligned_floats(const Dims& size) {
  constexpr size_t kLine = 64;
  Floats storage(static_cast<py::ssize_t>(elements(size) + kLine / sizeof(float)));
  const size_t skip = -reinterpret_cast<uintptr_t>(storage.data()) % kLine / sizeof(float);
  return Floats(size, storage.data() + skip, storage);
}

Weights pointers(const std::vector<Floats>& w) {
  return {w[0].data(), w[1].data(), w[2].data(), w[3].data(), w[4].data()};
}

struct Packed {
  explicit Packed(const std::vector<py::array>& packed) {
    std::vector<Dims> sizes;
    for (const py::array& array : packed) sizes.push_back(dims(arrays.emplace_back(checked<float>("packed", array))));
    shape = symnet::check_packed(sizes, cpu::packed_dims);
  }
  std::vector<Floats> arrays;
  Shape shape;
};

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

std::vector<Floats> pack(py::array gate, py::array shift, py::array w1, py::array w2, py::array bias) {
  const std::vector<py::array> given{gate, shift, w1, w2, bias};
  std::vector<Floats> plain, out;
  WeightDims sizes;
  for (size_t i = 0; i < given.size(); ++i) {
    sizes[i] = dims(plain.emplace_back(checked<float>(kWeightNames[i], given[i])));
  }
  const Shape shape = check_plain(sizes);
  for (const Dims& size : cpu::packed_dims(shape)) out.push_back(aligned_floats(size));
  const auto data = [&](int i) { return out[i].mutable_data(); };
  {
    py::gil_scoped_release release;
    cpu::pack(shape, pointers(plain), {data(0), data(1), data(2), data(3), data(4)});
  }
  return out;
}

py::tuple moving_distances(py::array embeddings, const std::vector<py::array>& weights, ThreadCount threads,
                           const IsaName& isa) {
  const Packed packed(weights);
  const Floats f = checked<float>("f", embeddings);
  check_embeddings(dims(f), packed.shape);
  const Dims size{f.shape(0), packed.shape.attributes};
  Floats plus(size), minus(size);
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::moving_distances(chosen, pool, packed.shape, pointers(packed.arrays), f.data(), size[0], plus.mutable_data(),
                          minus.mutable_data());
  });
  return py::make_tuple(plus, minus);
}

Floats transform(py::array embeddings, py::array attribute_indices, const std::vector<py::array>& weights,
                 bool decouple, ThreadCount threads, const IsaName& isa) {
  const Packed packed(weights);
  const Floats f = checked<float>("f", embeddings);
  const Indices attribute = checked<int64_t>("attribute", attribute_indices);
  check_embeddings(dims(f), packed.shape);
  check_attribute(dims(attribute), f.shape(0));
  Floats moved(dims(f));
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::transform(chosen, pool, packed.shape, pointers(packed.arrays), decouple, f.data(), attribute.data(),
                   f.shape(0), moved.mutable_data());
  });
  return moved;
}

py::tuple top_pairs(py::array attribute_scores, py::array object_scores, py::array pair_bias, int64_t k,
                    ThreadCount threads, const IsaName& isa) {
  const Floats by_attribute = checked<float>("attribute_scores", attribute_scores);
  const Floats by_object = checked<float>("object_scores", object_scores);
  const Floats bias = checked<float>("pair_bias", pair_bias);
  check_pair_scores(dims(by_attribute), dims(by_object), dims(bias), k);
  const Dims size{by_attribute.shape(0), k};
  const PairScores scores{by_attribute.data(), by_object.data(), bias.data(), size[0], bias.shape(0), bias.shape(1)};
  Floats probabilities(size);
  Indices attributes(size), objects(size);
  launch(threads, isa, [&](const cpu::Isa& chosen, const cpu::Threads& pool) {
    cpu::top_pairs(chosen, pool, scores, k,
                   {probabilities.mutable_data(), attributes.mutable_data(), objects.mutable_data()});
  });
  return py::make_tuple(probabilities, attributes, objects);
}

py::dict build_info() {
  using namespace py::literals;
  py::dict isas;
  for (const cpu::Isa& isa : cpu::compiled_isas()) {
    isas[isa.name] = py::dict("supported"_a = isa.supported, "automatic"_a = isa.automatic);
  }
#ifdef SYMNET_CUDA_COMPILER
  py::dict cuda("compiler"_a = SYMNET_CUDA_COMPILER, "architectures"_a = std::vector<int>{SYMNET_CUDA_ARCHITECTURES});
#else
  py::dict cuda("compiler"_a = py::none(), "architectures"_a = py::list());
#endif
  cuda["left_out_because"] = *SYMNET_NO_CUDA ? py::cast(SYMNET_NO_CUDA) : py::none();
  return py::dict("compiler"_a = SYMNET_COMPILER, "instruction_sets"_a = isas, "cuda"_a = cuda);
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
        "bias"_a);
  m.def("moving_distances", &moving_distances, "Returns d+ and d-, each [B, A].", "f"_a, "packed"_a, py::kw_only(),
        threads, isa);
  m.def("transform", &transform, "CoN, or DecoN if `decouple`, with one attribute a row. Returns [B, D].", "f"_a,
        "attribute"_a, "packed"_a, "decouple"_a, py::kw_only(), threads, isa);
  m.def("top_pairs", &top_pairs, "Returns probabilities, attributes and objects, each [B, k].", "attribute_scores"_a,
        "object_scores"_a, "pair_bias"_a, "k"_a, py::kw_only(), threads, isa);
#ifdef SYMNET_CUDA_COMPILER
  define_cuda(m.def_submodule("cuda"));
#endif
}

}  // namespace symnet::python
