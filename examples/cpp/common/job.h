// Tags files on every core, and prints CSV in their order, with the first columns of `symnet score --wide`.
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

// A file that cannot be tagged is named on standard error, and makes the returned exit status 1.
inline int tag_files(std::span<char*> arguments,
                     const std::function<std::vector<Record>(const std::filesystem::path&)>& tag) {
  const std::vector<std::filesystem::path> files = files_in(arguments);
  std::cout << "id,attribute,object,score,attribute_score,object_score,unseen,unknown,accepted\n";
  std::atomic<size_t> taken = 0, failed = 0;
  std::map<size_t, std::string> waiting;  // for earlier files
  size_t printed = 0;
  std::mutex printing;
  const auto work = [&] {
    for (size_t index; (index = taken++) < files.size();) {
      std::string lines;
      try {
        for (const Record& record : tag(files[index])) lines += csv_line(files[index].string(), record);
      } catch (const std::exception& error) {
        std::cerr << files[index].string() + ": " + error.what() + '\n';
        ++failed;
      }
      const std::lock_guard lock(printing);
      waiting[index] = std::move(lines);
      for (; waiting.contains(printed); ++printed) std::cout << waiting.extract(printed).mapped() << std::flush;
    }
  };
  std::vector<std::thread> threads(std::max(std::thread::hardware_concurrency(), 1u));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  if (!std::cout) throw std::runtime_error("the output could not be written");
  return failed > 0;
}
