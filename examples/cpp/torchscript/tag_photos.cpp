// From JPEG files to CSV, with LibTorch and the fused operators.
//
//   symnet export model.safetensors --input pixels --target-precision 0.9 --out model.pt
//   tag_photos model.pt photos/ > tags.csv
#include <ATen/Parallel.h>
#include <symnet_fast/tagger.h>

#include "job.h"

Record record_of(const symnet_fast::Tag& tag) {
  const std::string group = tag.group.empty() ? "" : std::string(tag.group) + ": ";
  return {group + std::string(tag.attribute),
          std::string(tag.object),
          tag.score,
          tag.attribute_score,
          tag.object_score,
          tag.unseen,
          tag.unknown,
          group.empty() ? tag.accepted : tag.attribute_accepted};
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: tag_photos model.pt PHOTOS_OR_FOLDERS...");
  at::set_num_threads(1);  // each core tags photos of its own
  const symnet_fast::Tagger tagger(argv[1], {.device = "cpu", .cpu_precision = "fp32"});
  if (tagger.least_jpeg_side() == 0) throw std::runtime_error("export the model with --input pixels");

  return tag_files({argv + 2, argv + argc}, tagger.least_jpeg_side(), [&](std::span<const Photo> photos) {
    at::init_num_threads();  // a new thread does not inherit the limit
    std::vector<symnet_fast::Pixels> pixels;
    for (const Photo& photo : photos) pixels.push_back({photo.rgb.data(), photo.width, photo.height});
    std::vector<Records> records;
    for (const symnet_fast::Tagger::Tags& tags : tagger.tag(pixels)) {
      std::ranges::transform(tags, std::back_inserter(records.emplace_back()), record_of);
    }
    return records;
  });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
