// Every member of the released header, used as a program of that release may use it. It only has to compile.
#pragma once

#include <symnet_fast/scorer.h>

#include <type_traits>

namespace released {

using symnet_fast::Pair, symnet_fast::Scorer, symnet_fast::World;

static_assert(Scorer::kNewestFormat >= 1);
static_assert(std::is_copy_constructible_v<Scorer> && std::is_move_assignable_v<Scorer>);

inline size_t use_everything(const std::string& path, std::span<const float> input) {
  const Scorer scorer(path), on_a_device(path, "cuda:1"), in_a_precision(path, "cuda", "bf16");
  const std::vector<Pair> five = scorer.top_pairs(input), two = scorer.top_pairs(input, 2);
  const std::vector<Pair> open = scorer.top_pairs(input, 2, World::kOpen);
  const Pair made{std::string_view("red"), std::string_view("cap"), 0.5f, int64_t{0}, int64_t{1}};
  const auto& [attribute, object, score, attribute_index, object_index] = made;
  const std::vector<float> probabilities = scorer.attribute_probabilities(input);
  const std::vector<std::string>&attributes = scorer.attributes(), &objects = scorer.objects();
  const std::vector<int64_t>& shape = scorer.input_shape();
  const torch::jit::Module& module = scorer.module();
  const bool fused = scorer.fused();
  return scorer.top_pairs(input, 1, World::kClosed).size() + scorer.input_size() + attributes.size() + objects.size() +
         shape.size() + module.hasattr("attributes") + fused + made.attribute.size() + made.object.size() +
         made.attribute_index + made.object_index + (made.score > score);
}

}  // namespace released
