// Ranks pairs or classes for rows of floats, with a TorchScript file from `symnet export`. For photos, and for all that
// Python's Tagger tells, see tagger.h. docs/deployment.md shows how to build with them.
//
// It is header-only because LibTorch's C++ interface changes between versions: it compiles against the one you use.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "symnet_fast/detail/loaded.h"

namespace symnet_fast {

enum class World { kClosed, kOpen };  // the data set's pairs, or every attribute with every object

namespace detail {
inline std::string name_of(World world) { return world == World::kClosed ? "closed" : "open"; }
}  // namespace detail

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
  static constexpr int kNewestFormat = detail::kNewestFormat;

  // `device` is "cpu", "cuda", "cuda:1" and so on. `gpu_precision` is "fp16", "bf16" or "fp32"; it applies to the fused
  // format on a GPU. `cpu_precision` is "fp32", or "int8" or "bf16" for the fused format on the CPU. A GPU's results
  // are compared with the CPU's here, and the constructor throws if they differ.
  explicit Scorer(const std::string& path, const std::string& device = "cpu", const std::string& gpu_precision = "fp16",
                  const std::string& cpu_precision = "fp32")
      : file_(path, device, gpu_precision, cpu_precision),
        attributes_(file_.names("attributes")),
        objects_(file_.names("objects")),
        classes_(file_.names("classes")) {
    const std::vector<float> row(input_size());  // the first call compiles the methods and loads the kernels
    if (zero_shot()) {
      top_classes(row, 1);
    } else {
      top_pairs(row, 1);
    }
  }

  // `input` holds whole rows of input_size() floats, in host memory. Returns k pairs for each row, best first.
  std::vector<Pair> top_pairs(std::span<const float> input, int64_t k = 5, World world = World::kClosed) const {
    require_kind(/*of_classes=*/false);
    const std::string world_name = detail::name_of(world);
    require_k(k, module().attr("candidates").toGenericDict().at(world_name).toInt(), "candidate pairs");
    const std::vector<at::Tensor> top = call("top_pairs", input, {k, world_name});
    const at::Tensor &scores = top[0], &attributes = top[1], &objects = top[2];
    const float* score = scores.const_data_ptr<float>();
    const int64_t *attribute = attributes.const_data_ptr<int64_t>(), *object = objects.const_data_ptr<int64_t>();
    std::vector<Pair> pairs(scores.numel());
    for (size_t i = 0; i < pairs.size(); ++i) {
      pairs[i] = {detail::name_at(attributes_, attribute[i]), detail::name_at(objects_, object[i]), score[i],
                  attribute[i], object[i]};
    }
    return pairs;
  }

  // One probability for each row of `input` and each of attributes(), row by row. For a model of pairs, they are the
  // sums of its closed world's pair probabilities.
  std::vector<float> attribute_probabilities(std::span<const float> input) const {
    require_kind(/*of_classes=*/false);
    const auto method = module().find_method("attribute_probabilities");  // the earliest exports lack it
    std::vector<c10::IValue> world;
    if (method && method->function().getSchema().argumentIndexWithName("world")) world.emplace_back("closed");
    const at::Tensor probabilities =
        method ? call("attribute_probabilities", input, world)[0] : call("forward", input, {})[0].exp();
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
    for (size_t i = 0; i < classes.size(); ++i) classes[i] = {detail::name_at(classes_, index[i]), score[i], index[i]};
    return classes;
  }

  // A zero-shot export has only classes, and any other has none.
  bool zero_shot() const { return !classes_.empty(); }
  const std::vector<std::string>& classes() const { return classes_; }
  const std::vector<std::string>& attributes() const { return attributes_; }
  const std::vector<std::string>& objects() const { return objects_; }
  const std::vector<int64_t>& input_shape() const { return file_.input_shape(); }  // {F}, or {3, S, S} with a backbone
  size_t input_size() const { return file_.input_size(); }
  bool fused() const { return file_.fused_kernels().has_value(); }  // false for the portable format

  // For the export's other methods, and for tensors that are already on a GPU.
  const torch::jit::Module& module() const { return file_.module(); }

 private:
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

  std::vector<at::Tensor> call(const char* method, std::span<const float> input, std::vector<c10::IValue> rest) const {
    rest.insert(rest.begin(), file_.rows_of(input));
    return file_.call_to_host(method, std::move(rest));
  }

  detail::Loaded file_;
  std::vector<std::string> attributes_, objects_, classes_;
};

}  // namespace symnet_fast
