// A TorchScript export, loaded and ready on its device. It is no part of the public interface.
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/jit_exception.h>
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

namespace symnet_fast::detail {

inline constexpr int kNewestFormat = 1;

inline std::string_view name_at(const std::vector<std::string>& names, int64_t index) {
  return index < 0 ? std::string_view() : names[index];
}

class Loaded {
 public:
  Loaded(const std::string& path, const std::string& device, const std::string& gpu_precision,
         const std::string& cpu_precision)
      : module_(load(path, device)), input_shape_(module_.attr("input_shape").toIntVector()) {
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
    if (!at::Device(device).is_cpu()) require_agreement(path, device, gpu_precision);
  }

  // The tensors that a method returns. The export's complaints about its arguments become std::invalid_argument.
  std::vector<at::Tensor> call(const char* method, std::vector<c10::IValue> arguments) const try {
    const c10::InferenceMode inference;
    // The optimiser would stall later calls to profile and recompile them, and it finds nothing to gain here.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    const c10::IValue results = module_.get_method(method)(std::move(arguments));
    if (results.isTensor()) return {results.toTensor()};
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& result : results.toTupleRef().elements()) tensors.push_back(result.toTensor());
    return tensors;
  } catch (const torch::jit::JITException& error) {
    const std::string text = error.what(), kind = "ValueError: ";  // a traceback comes before it
    const size_t start = text.rfind(kind);
    if (start == std::string::npos) throw;
    throw std::invalid_argument(first_line(text.substr(start + kind.size())));
  }

  // The same, contiguous and in host memory.
  std::vector<at::Tensor> call_to_host(const char* method, std::vector<c10::IValue> arguments) const {
    std::vector<at::Tensor> tensors = call(method, std::move(arguments));
    for (at::Tensor& tensor : tensors) tensor = tensor.cpu().contiguous();
    return tensors;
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

  c10::IValue default_of(const char* method, const char* argument) const {
    const c10::FunctionSchema& schema = module_.get_method(method).function().getSchema();
    return schema.arguments().at(schema.argumentIndexWithName(argument).value()).default_value().value();
  }

  std::vector<std::string> names(const std::string& attribute) const {
    if (!module_.hasattr(attribute)) return {};
    return module_.attr(attribute).to<std::vector<std::string>>();
  }

  // The part of the file that calls the operators, if it has one. Its place depends on the kind and the release.
  std::optional<torch::jit::Module> fused_kernels() const {
    for (const torch::jit::Module& part : module_.modules()) {
      if (part.hasattr("gpu_precision")) return part;
    }
    return std::nullopt;
  }

  const torch::jit::Module& module() const { return module_; }
  const std::vector<int64_t>& input_shape() const { return input_shape_; }
  size_t input_size() const { return c10::multiply_integers(input_shape_); }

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
    if (const auto difference = Comparison(on_cpu, module_).difference(gpu_precision)) {
      throw std::runtime_error("on '" + device + "', " + path + " does not give the CPU's results: " + *difference +
                               "; use the CPU or --format torchscript-portable, and report what `symnet check` prints");
    }
  }

  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  torch::jit::Module module_;
  std::vector<int64_t> input_shape_;
};

}  // namespace symnet_fast::detail
