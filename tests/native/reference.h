// Random problems for the native checks, and their answers in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "common/arguments.h"

namespace symnet::check {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using Indices = std::vector<int64_t>;

inline std::mt19937 generator(0);

inline int64_t between(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(generator);
}

inline Floats random_floats(int64_t count, float scale = 1) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, scale)(generator);
  return values;
}

// The norm of the error is measured against that of the whole result, or against `floor` if that is larger.
inline bool agree(const Floats& got, const Doubles& exact, double tolerance = 1e-5, double floor = 0) {
  if (got.size() != exact.size()) return false;
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) error += std::pow(got[i] - exact[i], 2), size += exact[i] * exact[i];
  return std::sqrt(error) <= tolerance * std::max(std::sqrt(size), floor);
}

struct TransformProblem {
  TransformProblem(const Shape& shape, int64_t images) : shape(shape), images(images) {
    for (int64_t image = 0; image < images; ++image) attribute.push_back(between(0, shape.attributes - 1));
  }

  Doubles exact_moved(int64_t network) const {
    Doubles moved;
    for (int64_t image = 0; image < images; ++image) {
      const Doubles row = transform(network, image, attribute[image]);
      moved.insert(moved.end(), row.begin(), row.end());
    }
    return moved;
  }

  Doubles exact_distances(int64_t network) const {
    Doubles distances;
    for (int64_t row = 0; row < images * shape.attributes; ++row) {
      const int64_t image = row / shape.attributes;
      const Doubles moved = transform(network, image, row % shape.attributes);
      double squares = 0;
      for (int64_t d = 0; d < shape.width; ++d) squares += std::pow(moved[d] - f[image * shape.width + d], 2);
      distances.push_back(std::sqrt(squares));
    }
    return distances;
  }

  Shape shape;
  int64_t images;
  Floats gate = random_floats(2 * shape.attributes * shape.width);
  Floats shift = random_floats(2 * shape.attributes * shape.hidden);
  Floats w1 = random_floats(2 * shape.hidden * shape.width, 0.1f), w2 = random_floats(w1.size(), 0.1f);
  Floats bias = random_floats(2 * shape.width), f = random_floats(images * shape.width);
  Indices attribute;

 private:
  Doubles transform(int64_t network, int64_t image, int64_t chosen) const {
    const auto [attributes, width, hidden] = shape;
    const int64_t condition = network * attributes + chosen;
    Doubles moved(bias.begin() + network * width, bias.begin() + (network + 1) * width);
    for (int64_t h = 0; h < hidden; ++h) {
      double unit = shift[condition * hidden + h];
      for (int64_t d = 0; d < width; ++d) {
        unit += double{w1[(network * hidden + h) * width + d]} * f[image * width + d] * gate[condition * width + d];
      }
      if (unit <= 0) continue;
      for (int64_t d = 0; d < width; ++d) moved[d] += w2[(network * width + d) * hidden + h] * unit;
    }
    return moved;
  }
};

struct PairProblem {
  PairProblem(int64_t images, int64_t attributes, int64_t objects, int64_t most_k = 8)
      : images(images),
        attributes(attributes),
        objects(objects),
        k(between(1, std::min(attributes * objects, most_k))) {
    for (size_t pair = 1; pair < bias.size(); ++pair) bias[pair] = between(0, 1) ? bias[pair] : -INFINITY;
  }

  // The probabilities must be the k largest, and those of the pairs that are named.
  bool is_solved_by(const Floats& probabilities, const Indices& top_attributes, const Indices& top_objects) const {
    Doubles best, named;
    for (int64_t image = 0; image < images; ++image) {
      Doubles exact(bias.size());
      for (size_t pair = 0; pair < bias.size(); ++pair) {
        exact[pair] = std::exp(double{bias[pair]} + by_attribute[image * attributes + pair / objects] +
                               by_object[image * objects + pair % objects]);
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      for (double& value : exact) value /= total;
      for (int64_t at = image * k; at < (image + 1) * k; ++at) {
        named.push_back(top_attributes[at] < 0 ? 0 : exact.at(top_attributes[at] * objects + top_objects[at]));
      }
      std::partial_sort(exact.begin(), exact.begin() + k, exact.end(), std::greater<>());
      best.insert(best.end(), exact.begin(), exact.begin() + k);
    }
    return agree(probabilities, best) && agree(probabilities, named);
  }

  int64_t images, attributes, objects, k;
  Floats by_attribute = random_floats(images * attributes, 3), by_object = random_floats(images * objects, 3);
  Floats bias = random_floats(attributes * objects);
};

class Tally {
 public:
  void record(bool ok, const std::string& what) {
    ++(ok ? passed_ : failed_);
    if (!ok) std::printf("FAILED: %s\n", what.c_str());
  }

  int exit_status() const {
    std::printf("%d passed, %d failed\n", passed_, failed_);
    return failed_ != 0 || passed_ == 0;
  }

 private:
  int passed_ = 0, failed_ = 0;
};

}  // namespace symnet::check
