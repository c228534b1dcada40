// From JPEG files to CSV, with LibTorch and the fused operators.
//
//   symnet export model.safetensors --input pixels --target-precision 0.9 --out model.pt
//   tag_photos model.pt photos/ > tags.csv
#include <ATen/Parallel.h>
#include <symnet_fast/tagger.h>

#include "job.h"
#include "jpeg.h"

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: tag_photos model.pt PHOTOS_OR_FOLDERS...");
  at::set_num_threads(1);  // each core tags photos of its own
  const symnet_fast::Tagger tagger(argv[1], {.device = "cpu", .cpu_precision = "fp32"});
  if (tagger.least_jpeg_side() == 0) throw std::runtime_error("export the model with --input pixels");

  return tag_files({argv + 2, argv + argc}, [&](const std::filesystem::path& path) {
    at::init_num_threads();  // a new thread does not inherit the limit
    const Photo photo = read_jpeg(path, tagger.least_jpeg_side());
    std::vector<Record> records;  // one, or one for each group of attributes
    for (const symnet_fast::Tag& tag : tagger.tag({photo.rgb.data(), photo.width, photo.height})) {
      const std::string group = tag.group.empty() ? "" : std::string(tag.group) + ": ";
      records.push_back({group + std::string(tag.attribute), std::string(tag.object), tag.score, tag.attribute_score,
                         tag.object_score, tag.unseen, tag.unknown,
                         group.empty() ? tag.accepted : tag.attribute_accepted});
    }
    return records;
  });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
