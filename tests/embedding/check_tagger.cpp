// Prints the two best tags of each of some generated inputs, for the caller to compare, or else what was thrown.
//
//   check_tagger FILE pixels|ROW_WIDTH [open|closed] [int8] [pairs] [object=NAME] [nan] [stride]
#include <symnet_fast/tagger.h>

#include <iostream>
#include <set>

namespace {

using symnet_fast::Tagger;

template <typename T>
std::string text(const std::optional<T>& value) {
  return value ? std::to_string(*value) : "";
}

void print(const std::vector<Tagger::Tags>& all) {
  for (const Tagger::Tags& tags : all) {
    for (const symnet_fast::Tag& tag : tags) {
      std::cout << tag.group << ',' << tag.attribute << ',' << tag.object << ',' << tag.score << ','
                << text(tag.attribute_score) << ',' << text(tag.object_score);
      for (const auto& flag : {tag.unseen, tag.unknown, tag.accepted, tag.attribute_accepted, tag.object_accepted}) {
        std::cout << ',' << text(flag);
      }
      std::cout << '\n';
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::set<std::string> words(argv + 3, argv + argc);
  symnet_fast::TaggerOptions options;
  if (words.contains("open")) options.world = symnet_fast::World::kOpen;
  if (words.contains("closed")) options.world = symnet_fast::World::kClosed;
  if (words.contains("int8")) options.cpu_precision = "int8";
  if (words.contains("pairs")) options.pairs = {{"a0", "o0"}, {"a1", "o1"}, {"a2", "o1"}, {"a4", "o3"}};
  const Tagger tagger(argv[1], options);

  std::vector<std::string_view> objects(3);
  for (const std::string& word : words) {
    if (word.starts_with("object=")) objects[1] = std::string_view(word).substr(7);
  }
  if (argv[2] != std::string("pixels")) {
    std::vector<float> features(3 * std::stoul(argv[2]));
    for (size_t i = 0; i < features.size(); ++i) features[i] = std::sin(i * i);
    if (words.contains("nan")) features.back() = NAN;
    print(tagger.tag_features(features, 2, objects));
    return 0;
  }
  std::vector<uint8_t> canvas(60 * 200);  // three photos are parts of it
  for (size_t i = 0; i < canvas.size(); ++i) canvas[i] = i * i % 251 / (1 + i % 3);
  const std::vector<symnet_fast::Pixels> photos{
      {&canvas[0], 50, 60, 200}, {&canvas[7], 9, 20, words.contains("stride") ? 26 : 200}, {&canvas[2], 30, 10}};
  print(tagger.tag(std::span(photos).first(2), 2, std::span(objects).first(2)));
  print({tagger.tag(photos[2], 2)});
} catch (const std::invalid_argument& error) {
  std::cout << "invalid argument: " << error.what() << '\n';
} catch (const std::runtime_error& error) {
  std::cout << "runtime error: " << error.what() << '\n';
}
