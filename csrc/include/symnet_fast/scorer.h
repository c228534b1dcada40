// Scores features or images with a TorchScript file from `symnet export`. docs/cpp.md shows how to build with it.
//
// It is header-only because LibTorch's C++ interface changes between versions: it compiles against the one you use.
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cstdint>
#include <fstream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "symnet_fast/detail/agreement.h"

namespace symnet_fast {

enum class World { kClosed, kOpen };  // the data set's pairs, or every attribute with every object

// The names point into the Scorer. A row that holds a NaN has empty names, indices of -1 and a score of NaN.
struct Pair {
  std::string_view attribute, object;
  float score;
  int64_t attribute_index, object_index;
};

// From a zero-shot export. The same holds for its name, and for a row with a NaN.
struct Class {
  std::string_view name;
  float score;
  int64_t index;
};

// Threads may share one. A wrong argument throws std::invalid_argument, and a file or device that cannot be used throws
// std::runtime_error.
class Scorer {
 public:
  static constexpr int kNewestFormat = 1;

  // `device` is "cpu", "cuda", "cuda:1" and so on. `gpu_precision` is "fp16", "bf16" or "fp32"; it applies to the fused
  // format on a GPU. `cpu_precision` is "fp32", or "int8" or "bf16" for the fused format on the CPU. A GPU's results
  // are compared with the CPU's here, and the constructor throws if they differ.
  explicit Scorer(const std::string& path, const std::string& device = "cpu", const std::string& gpu_precision = "fp16",
                  const std::string& cpu_precision = "fp32")
      : module_(load(path, device)),
        attributes_(names("attributes")),
        objects_(names("objects")),
        classes_(names("classes")),
        input_shape_(module_.attr("input_shape").toIntVector()) {
    if (gpu_precision != "fp16" && gpu_precision != "bf16" && gpu_precision != "fp32") {
      throw std::invalid_argument(
          "gpu_precision must be fp16, bf16 or fp32, got '" + gpu_precision + "'" +
          (gpu_precision == "int8" ? "; that belongs in the next argument, cpu_precision" : ""));
    }
    if (auto kernels = fused_kernels()) {
      kernels->setattr("gpu_precision", gpu_precision);
      kernels->get_method("pack")({});
    }
    if (cpu_precision != "fp32") require_cpu_precision(path, device, cpu_precision);
    if (const auto set = module_.find_method("set_cpu_precision")) (*set)({cpu_precision});
    const std::vector<float> row(input_size());  // the first call compiles the methods and loads the kernels
    if (zero_shot()) {
      top_classes(row, 1);
    } else {
      top_pairs(row, 1);
    }
    if (!at::Device(device).is_cpu()) require_agreement(path, device, gpu_precision);
  }

  // `input` holds whole rows of input_size() floats, in host memory. Returns k pairs for each row, best first.
  std::vector<Pair> top_pairs(std::span<const float> input, int64_t k = 5, World world = World::kClosed) const {
    require_kind(/*of_classes=*/false);
    const std::string world_name = world == World::kClosed ? "closed" : "open";
    require_k(k, module_.attr("candidates").toGenericDict().at(world_name).toInt(), "candidate pairs");
    const std::vector<at::Tensor> top = call("top_pairs", input, {k, world_name});
    const at::Tensor &scores = top[0], &attributes = top[1], &objects = top[2];
    const float* score = scores.const_data_ptr<float>();
    const int64_t *attribute = attributes.const_data_ptr<int64_t>(), *object = objects.const_data_ptr<int64_t>();
    std::vector<Pair> pairs(scores.numel());
    for (size_t i = 0; i < pairs.size(); ++i) {
      pairs[i] = {name_at(attributes_, attribute[i]), name_at(objects_, object[i]), score[i], attribute[i], object[i]};
    }
    return pairs;
  }

  // One probability for each row of `input` and each of attributes(), row by row. For a model of pairs, they are the
  // sums of its closed world's pair probabilities.
  std::vector<float> attribute_probabilities(std::span<const float> input) const {
    require_kind(/*of_classes=*/false);
    const at::Tensor probabilities = module_.find_method("attribute_probabilities")  // the earliest exports lack it
                                         ? call("attribute_probabilities", input, {})[0]
                                         : call("forward", input, {})[0].exp();
    return {probabilities.const_data_ptr<float>(), probabilities.const_data_ptr<float>() + probabilities.numel()};
  }

  // For a zero-shot export, in place of the two above. Returns k classes for each row, best first.
  std::vector<Class> top_classes(std::span<const float> input, int64_t k = 5) const {
    require_kind(/*of_classes=*/true);
    require_k(k, classes_.size(), "classes");
    const std::vector<at::Tensor> top = call("top_classes", input, {k});
    const float* score = top[0].const_data_ptr<float>();
    const int64_t* index = top[1].const_data_ptr<int64_t>();
    std::vector<Class> classes(top[0].numel());
    for (size_t i = 0; i < classes.size(); ++i) classes[i] = {name_at(classes_, index[i]), score[i], index[i]};
    return classes;
  }

  // A zero-shot export has only classes, and any other has none.
  bool zero_shot() const { return !classes_.empty(); }
  const std::vector<std::string>& classes() const { return classes_; }
  const std::vector<std::string>& attributes() const { return attributes_; }
  const std::vector<std::string>& objects() const { return objects_; }
  const std::vector<int64_t>& input_shape() const { return input_shape_; }  // {F}, or {3, S, S} with a backbone
  size_t input_size() const { return c10::multiply_integers(input_shape_); }
  bool fused() const { return fused_kernels().has_value(); }  // false for the portable format

  // For the export's other methods, and for tensors that are already on a GPU.
  const torch::jit::Module& module() const { return module_; }

 private:
  static torch::jit::Module load(const std::string& path, const std::string& device) {
    if (!std::ifstream(path)) throw std::runtime_error("cannot open " + path);
    try {
      at::zeros({1}, at::Device(device));
    } catch (const c10::Error& error) {
      throw std::runtime_error("cannot use the device '" + device + "': " + first_line(error.what_without_backtrace()));
    }
    torch::jit::ExtraFilesMap extra{{"symnet_fast_version", ""}, {"symnet_fast.json", ""}};
    torch::jit::Module module;
    std::string failure;
    try {
      module = torch::jit::load(path, at::Device(device), extra);  // reads `extra` before it compiles any code
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const std::string& version = extra["symnet_fast_version"];
    // The zero-shot exports of 0.1.0 have only the description.
    if (version.empty() && !extra["symnet_fast.json"].starts_with(R"({"kind": "zero-shot export")")) {
      throw std::runtime_error(path + " is truncated or is not a symnet_fast TorchScript export; write one with " +
                               "`symnet export`" + (failure.empty() ? "" : " (" + first_line(failure) + ")"));
    }
    if (std::atoi(version.c_str()) > kNewestFormat) {
      throw std::runtime_error(path + " has format version " + version + " and this release reads up to " +
                               std::to_string(kNewestFormat) + "; upgrade symnet_fast");
    }
    if (failure.find("Unknown builtin op: symnet_fast::") != std::string::npos) {
      throw std::runtime_error("Unknown builtin op: " + path + " needs the operator library; link " +
                               "SymNetFast::SymNetFast, of the file's release or a later one, " +
                               "or export with --format torchscript-portable");
    }
    if (failure.find("with arguments from the 'CUDA' backend") != std::string::npos) {
      throw std::runtime_error(path +
                               " needs the CUDA operator library on a GPU; build symnet_fast where nvcc works, " +
                               "or export with --format torchscript-portable");
    }
    if (!failure.empty()) throw std::runtime_error("cannot load " + path + ": " + failure);
    return module;
  }

  void require_cpu_precision(const std::string& path, const std::string& device, const std::string& precision) const {
    if (precision != "int8" && precision != "bf16") {
      throw std::invalid_argument("cpu_precision must be fp32, int8 or bf16, got '" + precision + "'");
    }
    if (!at::Device(device).is_cpu()) {
      throw std::invalid_argument("the cpu_precision " + precision + " does not apply to the device '" + device + "'");
    }
    if (!module_.find_method("set_cpu_precision")) {
      throw std::runtime_error(path + " runs only in fp32 on the CPU; " + precision +
                               " needs a SymNet that a release after 0.1.0 exported with --format torchscript");
    }
  }

  void require_agreement(const std::string& path, const std::string& device, const std::string& gpu_precision) const {
    const torch::jit::Module on_cpu = load(path, "cpu");
    const c10::InferenceMode inference;
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    if (const auto difference = detail::Comparison(on_cpu, module_).difference(gpu_precision)) {
      throw std::runtime_error("on '" + device + "', " + path + " does not give the CPU's results: " + *difference +
                               "; use the CPU or --format torchscript-portable, and report what `symnet check` prints");
    }
  }

  void require_kind(bool of_classes) const {
    if (of_classes == zero_shot()) return;
    throw std::invalid_argument(zero_shot() ? "this is a zero-shot export, which scores classes; call top_classes"
                                            : "this export scores pairs and attributes, not classes; call top_pairs");
  }

  static void require_k(int64_t k, int64_t count, const std::string& of) {
    if (k >= 1 && k <= count) return;
    throw std::invalid_argument("k must be from 1 to " + std::to_string(count) + ", the number of " + of + ", got " +
                                std::to_string(k));
  }

  // The tensors that a method returns, contiguous and in host memory.
  std::vector<at::Tensor> call(const char* method, std::span<const float> input, std::vector<c10::IValue> rest) const {
    const c10::InferenceMode inference;
    // The optimiser would stall later calls to profile and recompile them, and it finds nothing to gain here.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    rest.insert(rest.begin(), rows_of(input));
    const c10::IValue results = module_.get_method(method)(std::move(rest));
    if (results.isTensor()) return {results.toTensor().cpu().contiguous()};
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& result : results.toTupleRef().elements()) {
      tensors.push_back(result.toTensor().cpu().contiguous());
    }
    return tensors;
  }

  // The part of the file that calls the operators, if it has one. Its place depends on the kind and the release.
  std::optional<torch::jit::Module> fused_kernels() const {
    for (const torch::jit::Module& part : module_.modules()) {
      if (part.hasattr("gpu_precision")) return part;
    }
    return std::nullopt;
  }

  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  static std::string_view name_at(const std::vector<std::string>& names, int64_t index) {
    return index < 0 ? std::string_view() : names[index];
  }

  std::vector<std::string> names(const std::string& attribute) const {
    if (!module_.hasattr(attribute)) return {};
    return module_.attr(attribute).to<std::vector<std::string>>();
  }

  at::Tensor rows_of(std::span<const float> input) const {
    if (input.size() % input_size()) {
      throw std::invalid_argument("the input must be whole rows of " + std::to_string(input_size()) + " floats, got " +
                                  std::to_string(input.size()) + " floats");
    }
    std::vector<int64_t> shape{static_cast<int64_t>(input.size() / input_size())};
    shape.insert(shape.end(), input_shape_.begin(), input_shape_.end());
    return at::from_blob(const_cast<float*>(input.data()), shape);  // the export only reads it
  }

  torch::jit::Module module_;
  std::vector<std::string> attributes_, objects_, classes_;
  std::vector<int64_t> input_shape_;
};

}  // namespace symnet_fast
