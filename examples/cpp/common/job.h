// Tags files on every core, and prints CSV in their order, with the first columns of `symnet score --wide`.
//
// Each thread decodes a few photos and then tags them at once, so some decode while others run the network.
#pragma once

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "csv.h"
#include "jpeg.h"

constexpr size_t kPhotosAtOnce = 6;  // which share a call's overhead, and the reading of the weights

struct Record {
  std::string attribute, object;
  std::optional<float> score, attribute_score, object_score;
  std::optional<bool> unseen, unknown;
  std::optional<bool> accepted;  // of the pair, or of this line's group
};

inline std::string csv_line(const std::string& id, const Record& record) {
  std::ostringstream line;
  for (const std::string& text : {id, record.attribute, record.object}) line << csv_cell(text) << ',';
  for (const auto& score : {record.score, record.attribute_score, record.object_score}) {
    if (score) line << *score;
    line << ',';
  }
  const auto word = [](std::optional<bool> flag) { return !flag ? "" : *flag ? "true" : "false"; };
  line << word(record.unseen) << ',' << word(record.unknown) << ',' << word(record.accepted) << '\n';
  return line.str();
}

// A folder stands for all the files below it.
inline std::vector<std::filesystem::path> files_in(std::span<char*> arguments) {
  std::vector<std::filesystem::path> files;
  for (const char* argument : arguments) {
    if (!std::filesystem::is_directory(argument)) {
      files.emplace_back(argument);
      continue;
    }
    const size_t earlier = files.size();
    for (const auto& entry : std::filesystem::recursive_directory_iterator(argument)) {
      if (!entry.is_directory()) files.push_back(entry.path());
    }
    std::sort(files.begin() + earlier, files.end());
  }
  return files;
}

using Records = std::vector<Record>;  // of one photo: one, or one for each group of attributes
using TagPhotos = std::function<std::vector<Records>(std::span<const Photo>)>;

inline void report(const std::filesystem::path& file, const std::exception& error, std::atomic<size_t>& failed) {
  std::cerr << file.string() + ": " + error.what() + '\n';
  ++failed;
}

inline std::string lines_of(std::span<const std::filesystem::path> files, int least_side, const TagPhotos& tag,
                            std::atomic<size_t>& failed) {
  std::vector<Photo> photos;
  std::vector<std::filesystem::path> readable;
  for (const std::filesystem::path& file : files) {
    try {
      photos.push_back(read_jpeg(file, least_side));
      readable.push_back(file);
    } catch (const std::exception& error) {
      report(file, error, failed);
    }
  }
  std::string lines;
  try {
    const std::vector<Records> tags = tag(photos);
    for (size_t place = 0; place < tags.size(); ++place) {
      for (const Record& record : tags[place]) lines += csv_line(readable[place].string(), record);
    }
  } catch (const std::exception& error) {
    if (readable.size() == 1) {
      report(readable[0], error, failed);
    } else {  // one by one, to find which is at fault
      for (const std::filesystem::path& file : readable) lines += lines_of({&file, 1}, least_side, tag, failed);
    }
  }
  return lines;
}

// A file that cannot be tagged is named on standard error, and makes the returned exit status 1.
inline int tag_files(std::span<char*> arguments, int least_side, const TagPhotos& tag) {
  const std::vector<std::filesystem::path> files = files_in(arguments);
  std::vector<std::thread> threads(std::max(std::thread::hardware_concurrency(), 1u));
  const size_t at_once = std::clamp<size_t>(files.size() / threads.size(), 1, kPhotosAtOnce);
  std::cout << "id,attribute,object,score,attribute_score,object_score,unseen,unknown,accepted\n";
  std::atomic<size_t> taken = 0, failed = 0;
  std::map<size_t, std::string> waiting;  // for earlier files
  size_t printed = 0;
  std::mutex printing;
  const auto work = [&] {
    for (size_t first; (first = taken.fetch_add(at_once)) < files.size();) {
      std::string lines = lines_of({&files[first], std::min(at_once, files.size() - first)}, least_side, tag, failed);
      const std::lock_guard lock(printing);
      waiting[first] = std::move(lines);
      for (; waiting.contains(printed); printed += at_once)
        std::cout << waiting.extract(printed).mapped() << std::flush;
    }
  };
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  if (!std::cout) throw std::runtime_error("the output could not be written");
  return failed > 0;
}
