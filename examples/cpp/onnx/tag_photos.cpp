// From JPEG files to CSV, with ONNX Runtime and no part of torch or symnet_fast.
//
//   symnet export model.safetensors --input pixels --wide --top-k 1 --target-precision 0.9 --out model.onnx
//   tag_photos model.onnx photos/ > tags.csv
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "job.h"

// The export's description of itself, with the names that its outputs' indices refer to.
nlohmann::json facts_of(const Ort::Session& session) {
  const auto text =
      session.GetModelMetadata().LookupCustomMetadataMapAllocated("symnet_fast", Ort::AllocatorWithDefaultOptions());
  nlohmann::json facts = nlohmann::json::parse(text ? text.get() : "{}");
  if (facts["format_version"] != 1 || facts["input"] != "pixels") {
    throw std::runtime_error("the model must come from `symnet export --input pixels`, in format version 1");
  }
  return facts;
}

// A batch's outputs. Which of them a file has depends on its kind and on the export's options.
struct Outputs {
  const std::vector<std::string>& names;
  std::vector<Ort::Value> values;

  template <typename T>
  std::optional<T> at(const std::string& name, size_t row, size_t place) const {
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size()) return std::nullopt;
    const size_t width = values[index].GetTensorTypeAndShapeInfo().GetShape()[1];
    return values[index].GetTensorData<T>()[row * width + place];
  }
};

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: tag_photos model.onnx PHOTOS_OR_FOLDERS...");
  setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/1);  // the call below comes after its first report
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);  // each core tags photos of its own
  Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), options);
  const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);

  const nlohmann::json facts = facts_of(session);
  const auto names = facts.at("outputs").get<std::vector<std::string>>();
  std::vector<const char*> wanted;
  for (const std::string& name : names) wanted.push_back(name.c_str());
  if (facts.value("multi_attribute", false) && !std::ranges::count(names, "attribute_scores")) {
    throw std::runtime_error("this model has several attributes an image, so export it with --wide");
  }
  // A model of groups gives top_k places to each group in turn.
  const size_t groups = facts.value("groups", nlohmann::json()).size(), top_k = facts.at("top_k");
  const std::string accepted = groups ? "attribute_accepted" : "accepted";

  const auto records_of = [&](const Outputs& got, size_t row) {
    Records records;
    for (size_t place = 0; place < std::max<size_t>(groups, 1) * top_k; place += top_k) {
      const auto name = [&](const char* kind) {  // both the output of indices and the list of names are called this
        return facts.contains(kind) ? facts[kind].at(*got.at<int64_t>(kind, row, place)).get<std::string>() : "";
      };
      const auto score = [&](const char* output) { return got.at<float>(output, row, place); };
      const auto flag = [&](const std::string& output) { return got.at<bool>(output, row, place); };
      records.push_back({name("attributes"), name("objects") + name("classes"), score("scores"),
                         score("attribute_scores"), score("object_scores"), flag("unseen"), flag("unknown"),
                         flag(accepted)});
    }
    return records;
  };

  const int least_side = facts.at("resizing").at("least_jpeg_side");
  return tag_files({argv + 2, argv + argc}, least_side, [&](std::span<const Photo> photos) {
    // Photos of one size make a batch.
    std::map<std::pair<int, int>, std::vector<size_t>> by_size;
    for (size_t place = 0; place < photos.size(); ++place)
      by_size[{photos[place].height, photos[place].width}].push_back(place);
    std::vector<Records> records(photos.size());
    for (const auto& [size, places] : by_size) {
      std::vector<uint8_t> rgb;
      for (const size_t place : places) rgb.insert(rgb.end(), photos[place].rgb.begin(), photos[place].rgb.end());
      const int64_t shape[] = {std::ssize(places), size.first, size.second, 3};
      const Ort::Value pixels = Ort::Value::CreateTensor(memory, rgb.data(), rgb.size(), shape, 4);
      const char* input = "pixels";
      const Outputs got{names, session.Run(Ort::RunOptions(), &input, &pixels, 1, wanted.data(), wanted.size())};
      for (size_t row = 0; row < places.size(); ++row) records[places[row]] = records_of(got, row);
    }
    return records;
  });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
