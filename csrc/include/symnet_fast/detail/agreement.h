// Compares an export on a GPU with the same file on the CPU. It is no part of the public interface.
#pragma once

#include <ATen/ops/empty.h>
#include <torch/csrc/jit/api/module.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace symnet_fast::detail {

// The GPU scores many copies of a few rows. That gives each multiprocessor several tiles, and the CPU little to do.
class Comparison {
 public:
  Comparison(const torch::jit::Module& on_cpu, const torch::jit::Module& on_gpu) : on_cpu_(on_cpu), on_gpu_(on_gpu) {
    std::vector<int64_t> shape = on_cpu.attr("input_shape").toIntVector();
    const int64_t attributes = on_cpu.hasattr("attributes") ? on_cpu.attr("attributes").toList().size() : 1;
    takes_images_ = shape.size() > 1;
    copies_ = takes_images_ ? 2 : std::min(kGridRows / (kFeatureRows * attributes) + 1, kMostCopies);
    shape.insert(shape.begin(), takes_images_ ? 2 : kFeatureRows);
    rows_ = at::empty(shape, at::kFloat);
    std::mt19937 generator;  // not torch's, whose state belongs to the program
    std::uniform_real_distribution<float> uniform(takes_images_ ? 0 : -1, 1);
    std::generate_n(rows_.data_ptr<float>(), rows_.numel(), [&] { return uniform(generator); });
    copied_rows_ = copied(rows_);
  }

  // What differs by more than rounding explains, or nothing.
  std::optional<std::string> difference(const std::string& gpu_precision) const {
    // Wide enough for TF32, which cuDNN uses by default and a program may choose for all its products.
    const double tolerance = takes_images_ || gpu_precision == "bf16" ? 5e-2 : 1e-2;
    if (on_cpu_.hasattr("classes")) {
      if (!classes_agree(4 * tolerance)) return "its classes' probabilities are wrong";
      return std::nullopt;
    }
    if (const double error = rmd_error(); !(error < tolerance)) {
      return "its moving distances are off by " + std::to_string(error) + " of their size";
    }
    if (!top_pairs_agree()) return "its top pairs or their scores are wrong";
    return std::nullopt;
  }

 private:
  static constexpr int64_t kFeatureRows = 19, kGridRows = 1 << 16, kMostCopies = 256;

  at::Tensor copied(const at::Tensor& rows) const {
    std::vector<int64_t> repeats(rows.dim(), 1);
    repeats[0] = copies_;
    return rows.repeat(repeats);
  }

  static at::Tensor field(const c10::IValue& tuple, size_t index) {
    return tuple.toTupleRef().elements()[index].toTensor().cpu();
  }

  // The worst value's. RMD is a difference of close distances, so it is measured against the embedding too.
  double rmd_error() const {
    const at::Tensor wanted = on_cpu_.get_method("rmd")({rows_}).toTensor();
    const at::Tensor got = on_gpu_.get_method("rmd")({copied_rows_}).toTensor().cpu();
    const at::Tensor f = on_cpu_.get_method("embed")({rows_}).toTensor();
    const at::Tensor size = f.norm(2, 1).max().maximum(wanted.abs().max()).clamp_min(1e-30);
    return got.sub(copied(wanted)).abs().max().div(size).item<double>();
  }

  // Rounding may swap near-equal pairs. So each of the GPU's is looked up in a longer list of the CPU's, and its
  // probability may differ by as much as the two devices' log-probabilities of attributes and objects allow.
  bool top_pairs_agree() const {
    const c10::IValue cpu_logs = on_cpu_.get_method("forward")({rows_});
    const c10::IValue gpu_logs = on_gpu_.get_method("forward")({copied_rows_});
    double drift = 0;
    for (size_t i = 0; i < 2; ++i) {
      const at::Tensor wanted = copied(field(cpu_logs, i));
      drift += field(gpu_logs, i).sub(wanted).abs().add(wanted.abs(), 1e-6).max().item<double>();
    }
    const int64_t candidates = on_cpu_.attr("candidates").toGenericDict().at("open").toInt();
    const c10::IValue cpu = on_cpu_.get_method("top_pairs")({rows_, std::min<int64_t>(candidates, 20), "open"});
    const c10::IValue gpu = on_gpu_.get_method("top_pairs")({copied_rows_, std::min<int64_t>(candidates, 5), "open"});

    const auto logs = [](const at::Tensor& probabilities) { return probabilities.add(1e-6).log(); };
    const auto same = [&](size_t i) { return field(gpu, i).unsqueeze(2).eq(copied(field(cpu, i)).unsqueeze(1)); };
    const at::Tensor got = logs(field(gpu, 0)), listed = logs(copied(field(cpu, 0)));
    const at::Tensor matches = same(1).logical_and(same(2));  // [rows, the GPU's places, the CPU's places]
    const at::Tensor by_rank = listed.narrow(1, 0, got.size(1));
    // A pair that is not in the list is at best as likely as its last one.
    const at::Tensor by_name = listed.unsqueeze(1).where(matches, listed.amin(1, true).unsqueeze(1)).amax(2);
    const double error = got.sub(by_rank).abs().maximum(got.sub(by_name).abs()).max().item<double>();
    return error < 2 * sharpness() * drift + 1e-3;
  }

  // What multiplies the pairs' logits. Files of 0.1.0 have none.
  double sharpness() const {
    return on_cpu_.hasattr("open_world") ? on_cpu_.attr("open_world").toModule().attr("sharpness").toDouble() : 1;
  }

  // A zero-shot export shows no distances, and a rule may magnify rounding in a few rows. So the median row must match
  // the CPU's, and every copy of a row the first, within a share of the range of their log-probabilities.
  bool classes_agree(double tolerance) const {
    const auto logs = [](const c10::IValue& probabilities) { return probabilities.toTensor().cpu().add(1e-20).log(); };
    const at::Tensor wanted = logs(on_cpu_.get_method("forward")({rows_}));
    const at::Tensor got = logs(on_gpu_.get_method("forward")({copied_rows_})), first = got.narrow(0, 0, rows_.size(0));
    const double limit = tolerance * wanted.max().sub(wanted.min()).item<double>() + 1e-4;
    return first.sub(wanted).abs().amax(1).median().item<double>() < limit &&
           got.sub(copied(first)).abs().max().item<double>() < limit;
  }

  const torch::jit::Module on_cpu_, on_gpu_;
  bool takes_images_;
  int64_t copies_;
  at::Tensor rows_, copied_rows_;
};

}  // namespace symnet_fast::detail
