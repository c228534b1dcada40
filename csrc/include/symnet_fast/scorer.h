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

// Threads may share one. A wrong argument throws std::invalid_argument, and a file or device that cannot be used throws
// std::runtime_error.
class Scorer {
 public:
  static constexpr int kNewestFormat = 1;

  // `device` is "cpu", "cuda", "cuda:1" and so on. `gpu_precision` is "fp16", "bf16" or "fp32"; it applies to the fused
  // format on a GPU, and everything else runs in fp32. A GPU's results are compared with the CPU's here, and the
  // constructor throws if they differ.
  explicit Scorer(const std::string& path, const std::string& device = "cpu", const std::string& gpu_precision = "fp16")
      : module_(load(path, device)),
        attributes_(names("attributes")),
        objects_(names("objects")),
        input_shape_(module_.attr("input_shape").toIntVector()) {
    if (gpu_precision != "fp16" && gpu_precision != "bf16" && gpu_precision != "fp32") {
      throw std::invalid_argument("gpu_precision must be fp16, bf16 or fp32, got '" + gpu_precision + "'");
    }
    if (fused()) module_.get_method("set_gpu_precision")({gpu_precision});
    top_pairs(std::vector<float>(input_size()), 1);  // the first call compiles the methods and loads the kernels
    if (!at::Device(device).is_cpu()) require_agreement(path, device, gpu_precision);
  }

  // `input` holds whole rows of input_size() floats, in host memory. Returns k pairs for each row, best first.
  std::vector<Pair> top_pairs(std::span<const float> input, int64_t k = 5, World world = World::kClosed) const {
    const std::string world_name = world == World::kClosed ? "closed" : "open";
    const int64_t candidates = module_.attr("candidates").toGenericDict().at(world_name).toInt();
    if (k < 1 || k > candidates) {
      throw std::invalid_argument("k must be from 1 to " + std::to_string(candidates) +
                                  ", the number of candidate pairs, got " + std::to_string(k));
    }
    const c10::InferenceMode inference;
    // The optimiser would stall later calls to profile and recompile them, and it finds nothing to gain here.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    const auto top = module_.get_method("top_pairs")({rows_of(input), k, world_name}).toTuple();
    const auto on_host = [&](size_t field) { return top->elements()[field].toTensor().cpu(); };
    const at::Tensor scores = on_host(0), attributes = on_host(1), objects = on_host(2);
    const float* score = scores.const_data_ptr<float>();
    const int64_t *attribute = attributes.const_data_ptr<int64_t>(), *object = objects.const_data_ptr<int64_t>();
    std::vector<Pair> pairs(scores.numel());
    for (size_t i = 0; i < pairs.size(); ++i) {
      pairs[i] = {name_at(attributes_, attribute[i]), name_at(objects_, object[i]), score[i], attribute[i], object[i]};
    }
    return pairs;
  }

  // One probability for each row of `input` and each of attributes(), row by row.
  std::vector<float> attribute_probabilities(std::span<const float> input) const {
    const c10::InferenceMode inference;
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    const auto logs = module_.get_method("forward")({rows_of(input)}).toTuple();  // which every export has
    const at::Tensor probabilities = logs->elements()[0].toTensor().exp().cpu();
    return {probabilities.const_data_ptr<float>(), probabilities.const_data_ptr<float>() + probabilities.numel()};
  }

  const std::vector<std::string>& attributes() const { return attributes_; }
  const std::vector<std::string>& objects() const { return objects_; }
  const std::vector<int64_t>& input_shape() const { return input_shape_; }  // {F}, or {3, S, S} with a backbone
  size_t input_size() const { return c10::multiply_integers(input_shape_); }
  bool fused() const { return module_.find_method("set_gpu_precision").has_value(); }  // false for the portable format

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
    torch::jit::ExtraFilesMap extra{{"symnet_fast_version", ""}};
    torch::jit::Module module;
    std::string failure;
    try {
      module = torch::jit::load(path, at::Device(device), extra);  // reads `extra` before it compiles any code
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const std::string& version = extra["symnet_fast_version"];
    if (version.empty()) {
      throw std::runtime_error(path + " is truncated or is not a symnet_fast TorchScript export; write one with " +
                               "`symnet export`" + (failure.empty() ? "" : " (" + first_line(failure) + ")"));
    }
    if (std::atoi(version.c_str()) > kNewestFormat) {
      throw std::runtime_error(path + " has format version " + version + " and this release reads up to " +
                               std::to_string(kNewestFormat) + "; upgrade symnet_fast");
    }
    if (failure.find("Unknown builtin op: symnet_fast::") != std::string::npos) {
      throw std::runtime_error("Unknown builtin op: " + path + " needs the operator library; link " +
                               "SymNetFast::SymNetFast, or export with --format torchscript-portable");
    }
    if (failure.find("with arguments from the 'CUDA' backend") != std::string::npos) {
      throw std::runtime_error(path +
                               " needs the CUDA operator library on a GPU; build symnet_fast where nvcc works, " +
                               "or export with --format torchscript-portable");
    }
    if (!failure.empty()) throw std::runtime_error("cannot load " + path + ": " + failure);
    return module;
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

  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  static std::string_view name_at(const std::vector<std::string>& names, int64_t index) {
    return index < 0 ? std::string_view() : names[index];
  }

  std::vector<std::string> names(const std::string& attribute) const {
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
  std::vector<std::string> attributes_, objects_;
  std::vector<int64_t> input_shape_;
};

}  // namespace symnet_fast
