// Runs the layers and the distances one after the other, a piece of the batch at a time so that what lies between them
// stays in the cache. It also spares a single image the cost of a call from Python for each step.
#include <algorithm>
#include <stdexcept>

#include "cpu/kernels.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace {

constexpr int64_t kImagesForThread = 2 * rounded::kTileRows;

void require_fit(bool fits) {
  if (!fits) throw std::invalid_argument("the layers and transforms must be those of one model");
}

void run_piece(const Isa& isa, const Threads& threads, const Model& model, const float* features, int64_t first,
               int64_t count, const Logits& out) {
  const std::vector<PackedLayer>& layers = model.layers;
  const int64_t attributes = model.transforms.shape.attributes;
  const bool has_attribute_head = layers.size() == 5;
  thread_local Workspace workspace;
  float* const between =
      workspace.floats(count * std::max({layers[0].outputs, layers[1].outputs, layers[layers.size() - 2].outputs}));
  const auto of_features = [&](size_t layer, bool relu) {
    linear(isa, threads, layers[layer], relu, features + first * layers[0].inputs, count, between, model.feature_mean);
  };
  const auto head = [&](size_t hidden, float* result) {
    of_features(hidden, /*relu=*/true);
    linear(isa, threads, layers[hidden + 1], /*relu=*/false, between, count, result);
  };
  float *plus = out.plus + first * attributes, *minus = out.minus + first * attributes;
  float* of_attributes = out.attributes + first * attributes;

  head(1, out.objects + first * layers[2].outputs);
  if (has_attribute_head) head(3, of_attributes);
  of_features(0, /*relu=*/false);
  moving_distances(isa, threads, model.transforms, between, count, plus, minus);
  for (int64_t at = 0; at < count * attributes; at += attributes) {
    for (int64_t a = 0; a < attributes; ++a) {
      const float rmd = model.gamma_minus[a] * minus[at + a] - model.gamma_plus[a] * plus[at + a];
      of_attributes[at + a] = has_attribute_head ? rmd + of_attributes[at + a] : rmd;
    }
  }
}

}  // namespace

void check_model(const Model& model, int64_t features) {
  const std::vector<PackedLayer>& layers = model.layers;
  require_fit(layers.size() == 3 || layers.size() == 5);
  require_fit(layers[0].inputs == features && layers[0].outputs == model.transforms.shape.width);
  for (size_t hidden = 1; hidden < layers.size(); hidden += 2) {
    require_fit(layers[hidden].inputs == features && layers[hidden].outputs == layers[hidden + 1].inputs);
  }
  require_fit(layers.size() == 3 || layers[4].outputs == model.transforms.shape.attributes);
}

void logits(const Isa& isa, const Threads& threads, const Model& model, const float* features, int64_t images,
            const Logits& out) {
  // A small model's steps are so short that threads would spend their time waiting for one another after each, above
  // all beside a job's reading and writing. So each takes pieces of its own, if there are enough.
  constexpr int64_t kSmallModel = 1 << 22;
  const auto [attributes, width, hidden] = model.transforms.shape;
  const int64_t together = kImagesForThread * threads.available;
  if (attributes * width * hidden <= kSmallModel && images >= together) {
    const Threads alone{1, nullptr};
    return for_each_tile(
        threads, 1, images, rounded::kTileRows / 2, kImagesForThread,
        [&](int64_t, int64_t first, int64_t count) { run_piece(isa, alone, model, features, first, count, out); });
  }
  for (int64_t first = 0; first < images; first += together) {
    run_piece(isa, threads, model, features, first, std::min(together, images - first), out);
  }
}

}  // namespace symnet::cpu
