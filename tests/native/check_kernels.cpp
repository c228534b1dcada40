// Checks the kernels against double precision with neither Python nor torch, so that it can run under an emulator.
// Every buffer has exactly its stated size, which lets AddressSanitizer catch a stray read.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/shapes.h"
#include "cpu/std_threads.h"

namespace symnet::cpu {
extern const VectorKernels kWideBlockKernels;
}

namespace {

using namespace symnet::cpu;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

std::mt19937 generator(0);

int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(generator); }

Floats random_floats(int64_t count, float scale = 1) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, scale)(generator);
  return values;
}

bool agree(const Floats& got, const Doubles& exact) {
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) error += std::pow(got[i] - exact[i], 2), size += exact[i] * exact[i];
  return got.size() == exact.size() && std::sqrt(error) <= 1e-5 * std::sqrt(size);
}

Doubles exact_transform(const Shape& shape, const Weights& w, int64_t network, const float* f, int64_t attribute) {
  const auto [attributes, width, hidden] = shape;
  const int64_t condition = network * attributes + attribute;
  Doubles moved(w.bias + network * width, w.bias + (network + 1) * width);
  for (int64_t h = 0; h < hidden; ++h) {
    double unit = w.shift[condition * hidden + h];
    for (int64_t d = 0; d < width; ++d) {
      unit += double{w.w1[(network * hidden + h) * width + d]} * f[d] * w.gate[condition * width + d];
    }
    for (int64_t d = 0; d < width; ++d) moved[d] += w.w2[(network * width + d) * hidden + h] * std::max(unit, 0.0);
  }
  return moved;
}

bool check_transforms(const Isa& isa, const Shape& shape, int64_t images) {
  const auto [attributes, width, hidden] = shape;
  const Floats gate = random_floats(2 * attributes * width), shift = random_floats(2 * attributes * hidden),
               w1 = random_floats(2 * hidden * width, 0.1f), w2 = random_floats(2 * width * hidden, 0.1f),
               bias = random_floats(2 * width), f = random_floats(images * width);
  const Weights plain{gate.data(), shift.data(), w1.data(), w2.data(), bias.data()};
  std::vector<Floats> p;
  for (const Dims& dims : packed_dims(shape)) {
    p.emplace_back(std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>()), NAN);
  }
  pack(shape, plain, {p[0].data(), p[1].data(), p[2].data(), p[3].data(), p[4].data()});
  const Weights packed{p[0].data(), p[1].data(), p[2].data(), p[3].data(), p[4].data()};

  const Threads threads = std_threads(between(1, 5));
  Floats distances[2] = {Floats(images * attributes), Floats(images * attributes)}, moved(images * width);
  moving_distances(isa, threads, shape, packed, f.data(), images, distances[0].data(), distances[1].data());
  std::vector<int64_t> chosen(images);
  for (int64_t& attribute : chosen) attribute = between(0, attributes - 1);
  for (int64_t network = 0; network < 2; ++network) {
    transform(isa, threads, shape, packed, network, f.data(), chosen.data(), images, moved.data());
    Doubles exact_distances, exact_moved;
    for (int64_t row = 0; row < images * attributes; ++row) {
      const float* x = &f[row / attributes * width];
      const Doubles y = exact_transform(shape, plain, network, x, row % attributes);
      double squares = 0;
      for (int64_t d = 0; d < width; ++d) squares += std::pow(y[d] - x[d], 2);
      exact_distances.push_back(std::sqrt(squares));
      if (row % attributes == chosen[row / attributes]) exact_moved.insert(exact_moved.end(), y.begin(), y.end());
    }
    if (!agree(distances[network], exact_distances) || !agree(moved, exact_moved)) return false;
  }
  return true;
}

bool check_top_pairs(const Isa& isa, int64_t images, int64_t attributes, int64_t objects) {
  const int64_t pairs = attributes * objects, k = between(1, std::min<int64_t>(pairs, 8));
  const Floats by_attribute = random_floats(images * attributes, 3), by_object = random_floats(images * objects, 3);
  Floats bias = random_floats(pairs), probabilities(images * k);
  for (int64_t pair = 1; pair < pairs; ++pair) bias[pair] = between(0, 1) ? bias[pair] : -INFINITY;
  std::vector<int64_t> top_attributes(images * k), top_objects(images * k);
  top_pairs(isa, std_threads(between(1, 5)),
            {by_attribute.data(), by_object.data(), bias.data(), images, attributes, objects}, k,
            {probabilities.data(), top_attributes.data(), top_objects.data()});
  Doubles best, named;
  for (int64_t image = 0; image < images; ++image) {
    Doubles exact(pairs);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      exact[pair] = std::exp(double{bias[pair]} + by_attribute[image * attributes + pair / objects] +
                             by_object[image * objects + pair % objects]);
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (double& value : exact) value /= total;
    for (int64_t at = image * k; at < (image + 1) * k; ++at) {
      named.push_back(top_attributes[at] < 0 ? 0 : exact.at(top_attributes[at] * objects + top_objects[at]));
    }
    std::sort(exact.rbegin(), exact.rend());
    best.insert(best.end(), exact.begin(), exact.begin() + k);
  }
  return agree(probabilities, best) && agree(probabilities, named);
}

}  // namespace

int main() {
  std::vector<Isa> isas(compiled_isas().begin(), compiled_isas().end());
  isas.push_back({"avx512's blocking without its instructions", &kWideBlockKernels, true, false});
  int passed = 0, failed = 0;
  for (const Isa& isa : isas) {
    std::printf("%s: %s\n", isa.name, isa.supported ? "checking" : "not on this processor");
    if (!isa.supported) continue;
    const auto record = [&](bool ok, const char* what, int64_t number) {
      ++(ok ? passed : failed);
      if (!ok) std::printf("FAILED: %s, case %lld\n", what, static_cast<long long>(number));
    };
    record(check_transforms(isa, {13, 300, 768}, 1), "the benchmarks' widths", 0);
    record(check_transforms(isa, {7, 33, 257}, 129), "many tiles", 0);
    record(check_top_pairs(isa, 7, 115, 245), "many pairs", 0);
    for (int64_t number = 0; number < 50; ++number) {
      record(check_transforms(isa, {between(1, 14), number + 1, between(1, 300)}, number % 7), "transforms", number);
      record(check_top_pairs(isa, number % 5, between(1, 20), number + 1), "top pairs", number);
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
