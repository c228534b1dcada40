// Prints the five likeliest pairs of each row of a float32 .npy file, as CSV.
//
//   score_features model.pt features.npy [cpu|cuda]
#include <symnet_fast/scorer.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <regex>

#include "common/csv.h"

// Reads the header of a file from numpy.save, and returns its number of rows.
size_t read_npy_header(std::istream& file, size_t width) {
  std::string header;
  file.ignore(10);  // the signature, the version and the header's length
  std::getline(file, header);
  const std::regex wanted("'<f4', 'fortran_order': False, 'shape': \\((\\d+), " + std::to_string(width) + "\\)");
  std::smatch match;
  if (!std::regex_search(header, match, wanted)) {
    throw std::runtime_error("the features must be a .npy file of float32 rows, " + std::to_string(width) + " wide");
  }
  return std::stoul(match[1]);
}

// The first is for a row with a NaN, whose indices are -1.
std::vector<std::string> cells_of(const std::vector<std::string>& names) {
  std::vector<std::string> cells{csv_cell("")};
  for (const std::string& name : names) cells.push_back(csv_cell(name));
  return cells;
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: score_features model.pt features.npy [cpu|cuda]");
  const symnet_fast::Scorer scorer(argv[1], argc > 3 ? argv[3] : "cpu");
  std::ifstream file(argv[2], std::ios::binary);
  if (!file) throw std::runtime_error(std::string("cannot open ") + argv[2]);
  const size_t width = scorer.input_size(), rows = read_npy_header(file, width), batch = 8192, k = 5;

  const std::vector<std::string> attributes = cells_of(scorer.attributes()), objects = cells_of(scorer.objects());
  std::cout << "id,rank,attribute,object,score\n";
  std::vector<float> features;
  std::chrono::duration<double> scoring{};
  for (size_t first = 0; first < rows; first += batch) {
    features.resize(std::min(batch, rows - first) * width);
    if (!file.read(reinterpret_cast<char*>(features.data()), features.size() * sizeof(float))) {
      throw std::runtime_error("the features are truncated");
    }
    const auto started = std::chrono::steady_clock::now();
    const std::vector<symnet_fast::Pair> pairs = scorer.top_pairs(features, k, symnet_fast::World::kOpen);
    scoring += std::chrono::steady_clock::now() - started;
    for (size_t i = 0; i < pairs.size(); ++i) {
      std::cout << first + i / k << ',' << i % k + 1 << ',' << attributes.at(pairs[i].attribute_index + 1) << ','
                << objects.at(pairs[i].object_index + 1) << ',' << pairs[i].score << '\n';
    }
  }
  std::cerr << "scored " << rows << " rows in " << scoring.count() << " s\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
