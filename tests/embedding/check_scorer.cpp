// Checks what the example does not use. Prints "ok", or else the first thing that went wrong.
// Given a second file and a precision, it runs the comparison of devices instead, with that file as the GPU's copy.
// Given only a precision, it prints the top scores in that precision on the CPU.
#include <symnet_fast/scorer.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <iomanip>
#include <iostream>

#include "released_use.h"

namespace {

using symnet_fast::Pair;

void require(bool condition, const std::string& what) {
  if (!condition) throw std::logic_error("failed: " + what);
}

template <typename Call>
void require_refusal(const Call& call, const std::string& message) {
  try {
    call();
  } catch (const std::invalid_argument& error) {
    return require(std::string(error.what()).find(message) != std::string::npos, error.what());
  }
  require(false, message);
}

bool alike(const Pair& a, const Pair& b) {
  return a.attribute == b.attribute && a.object == b.object && std::abs(a.score - b.score) < 1e-5;
}

// Prints each row's two best classes, for the caller to compare.
void check_classes(const symnet_fast::Scorer& scorer, std::vector<float> input) {
  for (const symnet_fast::Class& found : scorer.top_classes(input, 2)) {
    require(found.name == scorer.classes()[found.index], "names follow indices");
    std::cout << found.name << ' ' << found.score << '\n';
  }
  require(scorer.attributes().empty() && scorer.top_classes({}, 1).empty(), "no attributes, and no rows give nothing");
  input[0] = NAN;
  const std::vector<symnet_fast::Class> spoiled = scorer.top_classes(input, 1);
  require(spoiled[0].name.empty() && spoiled[0].index == -1 && spoiled[1].index >= 0, "a NaN row");
  require_refusal([&] { scorer.top_classes(input, scorer.classes().size() + 1); }, "k must be from 1");
  require_refusal([&] { scorer.top_pairs(input, 1); }, "call top_classes");
  require_refusal([&] { scorer.attribute_probabilities(input); }, "call top_classes");
}

}  // namespace

int main(int argc, char** argv) try {
  const symnet_fast::Scorer scorer(argv[1]);
  if (argc == 4) {
    const symnet_fast::detail::Comparison comparison(scorer.module(), torch::jit::load(argv[2]));
    std::cout << comparison.difference(argv[3]).value_or("they agree") << '\n';
    return 0;
  }
  const size_t width = scorer.input_size(), rows = 16;
  const int64_t all_pairs = scorer.attributes().size() * scorer.objects().size();
  std::vector<float> input(rows * width);
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(i * i);
  if (argc == 3) {
    const symnet_fast::Scorer rounded(argv[1], "cpu", "fp16", argv[2]);
    for (const Pair& pair : rounded.top_pairs(input, 1)) std::cout << std::setprecision(9) << pair.score << '\n';
    return 0;
  }
  if (scorer.zero_shot()) {
    check_classes(scorer, input);
    std::cout << "ok, classes, " << (scorer.fused() ? "fused" : "portable") << '\n';
    return 0;
  }
  const std::vector<float> original = input;

  const std::vector<Pair> together = scorer.top_pairs(input, 2);
  require(input == original, "the input is left alone");
  require(together[0].attribute == scorer.attributes()[together[0].attribute_index], "names follow indices");
  std::vector<std::future<bool>> threads;
  for (size_t row = 0; row < rows; ++row) {
    threads.push_back(std::async(std::launch::async, [&, row] {
      for (int repeat = 0; repeat < 20; ++repeat) {
        const auto alone = scorer.top_pairs(std::span(input).subspan(row * width, width), 2);
        if (!std::equal(alone.begin(), alone.end(), together.begin() + 2 * row, alike)) return false;
      }
      return true;
    }));
  }
  for (auto& thread : threads) require(thread.get(), "threads agree with one batch");

  float total = 0;
  for (const Pair& pair : scorer.top_pairs({input.data(), width}, all_pairs, symnet_fast::World::kOpen)) {
    total += pair.score;
  }
  require(std::abs(total - 1) < 1e-5, "the open world's scores add up to 1");
  const std::vector<float> probabilities = scorer.attribute_probabilities(input);
  require(probabilities.size() == rows * scorer.attributes().size(), "a probability for each row and attribute");
  total = 0;
  for (size_t a = 0; a < scorer.attributes().size(); ++a) total += probabilities[a];
  require(std::abs(total - 1) < 1e-5, "a row's attribute probabilities add up to 1");
  require(scorer.top_pairs({}, 2).empty(), "no rows give no pairs");
  input[0] = NAN;
  const std::vector<Pair> spoiled = scorer.top_pairs(input, 2);
  require(spoiled[0].attribute.empty() && spoiled[0].object_index == -1 && alike(spoiled[2], together[2]), "a NaN row");

  require_refusal([&] { scorer.top_pairs({input.data(), width + 1}, 1); }, "whole rows");
  require_refusal([&] { scorer.top_pairs(input, all_pairs + 1); }, "k must be from 1");
  require_refusal([&] { scorer.top_classes(input, 1); }, "call top_pairs");
  require_refusal([&] { symnet_fast::Scorer(argv[1], "cpu", "fp8"); }, "gpu_precision");
  std::cout << "ok, " << (scorer.fused() ? "fused" : "portable") << '\n';
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
