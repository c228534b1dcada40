// Tags photos or features as Python's Tagger does, with a TorchScript file of any kind from `symnet export`.
// docs/deployment.md shows how to build with it.
#pragma once

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "symnet_fast/scorer.h"

namespace symnet_fast {

// An upright picture in host memory, with three bytes to a pixel: red, green, blue.
struct Pixels {
  const uint8_t* data;
  int64_t width, height;
  int64_t row_stride = 0;  // in bytes; 0 if the rows have no gaps
};

// The names point into the Tagger. What the model cannot tell is empty.
struct Tag {
  std::string_view group;  // of the attribute, in a model of groups
  std::string_view attribute;
  std::string_view object;  // or a zero-shot model's class
  float score = 0;
  std::optional<float> attribute_score, object_score;
  std::optional<bool> unseen, unknown;
  // These need `export --target-precision`. With groups, the first is for all of them, and the second for this one.
  std::optional<bool> accepted, attribute_accepted, object_accepted;
};

struct TaggerOptions {
  std::string device = "cpu";
  std::string cpu_precision = "fp32";  // or "int8" or "bf16"; the backbone stays in fp32
  std::string gpu_precision = "fp16";  // or "bf16" or "fp32"
  std::optional<World> world = {};     // by default the file's own: open, or closed in the files of release 0.1.0
  std::vector<std::pair<std::string, std::string>> pairs = {};  // attribute and object; in place of the world's pairs
};

// Threads may share one. A wrong argument throws std::invalid_argument, and a file or device that cannot be used throws
// std::runtime_error.
class Tagger {
 public:
  using Tags = std::vector<Tag>;  // of one input: its k best, best first, or each group's in turn

  explicit Tagger(const std::string& path, const TaggerOptions& options = {})
      : file_(path, options.device, options.gpu_precision, options.cpu_precision),
        attributes_(file_.names("values")),
        objects_(file_.names("objects")),
        groups_(file_.names("groups")),
        classes_(file_.names("classes")) {
    if (!file_.module().hasattr("resizer")) {
      throw std::runtime_error(path + " is from an earlier release; export the model again, or use the Scorer class");
    }
    if (classes_.empty()) {
      world_ = options.world ? detail::name_of(*options.world) : file_.default_of("tags", "world").toStringRef();
    } else if (!options.pairs.empty()) {
      throw std::invalid_argument("a zero-shot model scores classes, so candidate pairs do not apply");
    }
    if (!options.pairs.empty()) candidates_ = mask_of(options.pairs);
    tags_of(file_.rows_of(std::vector<float>(file_.input_size())), 1, {});  // compiles the methods, and checks options
  }

  // A known `object` limits the candidates to that object's. The file must come from `export --input pixels`.
  Tags tag(const Pixels& photo, int64_t k = 1, std::string_view object = {}) const {
    return std::move(tag({&photo, 1}, k, {&object, 1})[0]);
  }

  // The photos may differ in size. `objects` is empty, or has a name or an empty string for each.
  std::vector<Tags> tag(std::span<const Pixels> photos, int64_t k = 1,
                        std::span<const std::string_view> objects = {}) const {
    if (photos.empty()) return {};
    std::vector<at::Tensor> images;
    for (const Pixels& photo : photos) images.push_back(file_.call("resized", {tensor_of(photo)})[0]);
    return tags_of(at::cat(images), k, objects);
  }

  // For a file with no backbone: whole rows of features.
  std::vector<Tags> tag_features(std::span<const float> features, int64_t k = 1,
                                 std::span<const std::string_view> objects = {}) const {
    if (file_.input_shape().size() > 1) throw std::invalid_argument("this file takes pixels, not features; call tag");
    return tags_of(file_.rows_of(features), k, objects);
  }

  // Python decodes a JPEG at a half, a quarter or an eighth of its size, as long as no side falls below this. Doing the
  // same is faster, and gives the same tags. It is 0 for a file that takes features.
  int64_t least_jpeg_side() const {
    const c10::IValue resizer = file_.module().attr("resizer");
    return resizer.isNone() ? 0 : resizer.toModule().attr("least_jpeg_side").toInt();
  }

 private:
  // The places of the results of the export's method `tags`.
  enum Field {
    kScore,
    kAttribute,
    kObject,
    kAttributeScore,
    kObjectScore,
    kUnseen,
    kUnknown,
    kAccepted,
    kAttributeAccepted,
    kObjectAccepted,
    kChoice = kAttribute  // or the class, in the results of `top_classes`
  };

  std::vector<Tags> tags_of(const at::Tensor& rows, int64_t k, std::span<const std::string_view> objects) const {
    const c10::IValue known = indices_of(objects, rows.size(0));
    const std::vector<at::Tensor> fields = classes_.empty()
                                               ? file_.call_to_host("tags", {rows, k, world_, known, candidates_})
                                               : file_.call_to_host("top_classes", {rows, k});
    const int64_t places = fields[kScore].size(1);
    std::vector<Tags> tags(rows.size(0));
    for (size_t row = 0; row < tags.size(); ++row) {
      if (std::isnan(*cell<float>(fields[kScore], row * places))) {
        throw std::invalid_argument("input " + std::to_string(row) + " cannot be tagged: its features are not finite" +
                                    (known.isNone() ? "" : ", or its object is in no candidate pair"));
      }
      for (int64_t place = 0; place < places; ++place) {
        if (*cell<int64_t>(fields[kChoice], row * places + place) < 0) continue;  // there are fewer than k candidates
        tags[row].push_back(tag_at(fields, row * places + place));
        if (!groups_.empty()) tags[row].back().group = groups_[place / k];
      }
    }
    return tags;
  }

  Tag tag_at(const std::vector<at::Tensor>& fields, size_t at) const {
    Tag tag;
    tag.score = *cell<float>(fields[kScore], at);
    if (!classes_.empty()) {
      tag.object = classes_[*cell<int64_t>(fields[kChoice], at)];
      return tag;
    }
    tag.attribute = attributes_[*cell<int64_t>(fields[kAttribute], at)];
    tag.object = objects_[*cell<int64_t>(fields[kObject], at)];
    tag.attribute_score = cell<float>(fields[kAttributeScore], at);
    tag.object_score = cell<float>(fields[kObjectScore], at);
    tag.unseen = cell<bool>(fields[kUnseen], at);
    tag.unknown = cell<bool>(fields[kUnknown], at);
    tag.accepted = cell<bool>(fields[kAccepted], at);
    tag.attribute_accepted = cell<bool>(fields[kAttributeAccepted], at);
    tag.object_accepted = cell<bool>(fields[kObjectAccepted], at);
    return tag;
  }

  template <typename T>
  static std::optional<T> cell(const at::Tensor& field, size_t at) {
    return field.numel() ? std::optional(field.const_data_ptr<T>()[at]) : std::nullopt;
  }

  static at::Tensor tensor_of(const Pixels& photo) {
    const int64_t stride = photo.row_stride ? photo.row_stride : 3 * photo.width;
    if (!photo.data || photo.width < 1 || photo.height < 1 || stride < 3 * photo.width) {
      throw std::invalid_argument("pixels need data, positive sides and a row stride of at least 3 * width; got " +
                                  std::to_string(photo.width) + " by " + std::to_string(photo.height) +
                                  " with a stride of " + std::to_string(stride));
    }
    return at::from_blob(const_cast<uint8_t*>(photo.data), {1, photo.height, photo.width, 3},  // it is only read
                         {photo.height * stride, stride, 3, 1}, at::kByte);
  }

  // None if no object is known.
  c10::IValue indices_of(std::span<const std::string_view> objects, int64_t rows) const {
    if (!objects.empty() && std::ssize(objects) != rows) {
      throw std::invalid_argument("there are " + std::to_string(objects.size()) + " known objects for " +
                                  std::to_string(rows) + " inputs");
    }
    if (std::ranges::all_of(objects, &std::string_view::empty)) return {};
    if (!classes_.empty()) throw std::invalid_argument("a zero-shot model takes no known objects");
    const at::Tensor indices = at::full({rows}, -1, at::kLong);
    for (int64_t row = 0; row < rows; ++row) {
      if (!objects[row].empty()) indices.data_ptr<int64_t>()[row] = index_of(objects_, objects[row], "object");
    }
    return indices;
  }

  at::Tensor mask_of(const std::vector<std::pair<std::string, std::string>>& pairs) const {
    const at::Tensor mask = at::zeros({std::ssize(attributes_), std::ssize(objects_)}, at::kBool);
    for (const auto& [attribute, object] : pairs) {
      const int64_t row = index_of(attributes_, attribute, "attribute");
      mask.accessor<bool, 2>()[row][index_of(objects_, object, "object")] = true;
    }
    return mask;
  }

  static int64_t index_of(const std::vector<std::string>& names, std::string_view name, const std::string& kind) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      throw std::invalid_argument("the model knows no " + kind + " '" + std::string(name) + "'; case matters here");
    }
    return found - names.begin();
  }

  detail::Loaded file_;
  std::vector<std::string> attributes_, objects_, groups_, classes_;
  std::string world_;
  c10::IValue candidates_;  // a mask of pairs, or None for the world's
};

}  // namespace symnet_fast
