// Checks the CPU kernels against double precision with neither Python nor torch, so that it can run under qemu.
// Every buffer has exactly its stated size, which lets AddressSanitizer catch a stray read.
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/rounded/self_check.h"
#include "cpu/std_threads.h"
#include "isas.h"
#include "reference.h"

namespace {

using namespace symnet;
using namespace symnet::check;
using namespace symnet::cpu;

struct OwnedArrays {
  explicit OwnedArrays(const Layout& layout) {
    for (const ArraySize& size : layout) {
      const int64_t in_word = size.element == Element::kFloat32 ? 1 : size.dims.back();
      arrays.push_back({size, storage.emplace_back(elements(size.dims) / in_word, NAN).data()});
    }
  }
  std::vector<Floats> storage;
  Arrays arrays;
};

Threads some_threads() { return std_threads(between(1, 5)); }

// d+, d-, CoN's output and DecoN's.
std::vector<Floats> results_of(const Isa& isa, Precision precision, const TransformProblem& p) {
  const OwnedArrays owned(packed_layout(precision, p.shape));
  pack(precision, p.shape, {p.gate.data(), p.shift.data(), p.w1.data(), p.w2.data(), p.bias.data()}, owned.arrays);
  const Packed packed(owned.arrays);
  const Floats distances(p.images * p.shape.attributes), moved(p.f.size());
  std::vector<Floats> results{distances, distances, moved, moved};
  moving_distances(isa, some_threads(), packed, p.f.data(), p.images, results[0].data(), results[1].data());
  for (const bool decouple : {false, true}) {
    transform(isa, some_threads(), packed, decouple, p.f.data(), p.attribute.data(), p.images,
              results[2 + decouple].data());
  }
  return results;
}

// In int8, every instruction set must also give the portable code's bits, which the Python tests hold to plain
// integers.
bool check_transforms(const Isa& isa, Precision precision, const Shape& shape, int64_t images) {
  TransformProblem problem(shape, images);
  if (precision == Precision::kInt8) {  // a model's gates lie between 1 and 2, and only their spread is rounded
    for (float& gate : problem.gate) gate = 1 + 1 / (1 + std::exp(-gate));
  }
  const std::vector<Floats> results = results_of(isa, precision, problem);
  const double tolerance = precision == Precision::kFp32 ? 1e-5 : precision == Precision::kBf16 ? 1e-2 : 2e-2;
  // A rounded result of a few numbers may be small by cancellation.
  const double floor = precision == Precision::kFp32 ? 0 : std::sqrt(problem.f.size());
  for (int64_t network = 0; network < 2; ++network) {
    if (!agree(results[network], problem.exact_distances(network), tolerance, floor)) return false;
    if (!agree(results[2 + network], problem.exact_moved(network), tolerance, floor)) return false;
  }
  return precision != Precision::kInt8 || results == results_of(find_isa("portable"), precision, problem);
}

// Whole numbers make the same problem under any maths library, so its results can be pinned for every architecture.
bool int8_has_the_usual_bits(const Isa& isa) {
  TransformProblem p({5, 37, 70}, 3);
  std::minstd_rand random;
  for (Floats* values : {&p.gate, &p.shift, &p.w1, &p.w2, &p.bias, &p.f}) {
    for (float& value : *values) value = (static_cast<int>(random() % 2001) - 1000) / 1024.0f;
  }
  p.attribute = {4, 0, 2};
  uint32_t digest = 0;
  for (const Floats& result : results_of(isa, Precision::kInt8, p)) {
    for (const float value : result) {
      uint32_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      digest = digest * 31 + bits;
    }
  }
  return digest == 0x5e2f0731;
}

bool check_linear(const Isa& isa, int64_t rows, int64_t inputs, int64_t outputs) {
  const Floats x = random_floats(rows * inputs), weight = random_floats(outputs * inputs),
               bias = random_floats(outputs);
  const OwnedArrays owned(layer_layout(outputs, inputs));
  pack_layer(weight.data(), bias.data(), owned.arrays.data());
  Floats got(rows * outputs), portable(got.size());
  linear(isa, some_threads(), PackedLayer(owned.arrays), false, x.data(), rows, got.data());
  linear(find_isa("portable"), some_threads(), PackedLayer(owned.arrays), false, x.data(), rows, portable.data());
  Doubles exact;
  for (int64_t i = 0; i < rows * outputs; ++i) {
    const float* row = &x[i / outputs * inputs];
    exact.push_back(std::inner_product(row, row + inputs, &weight[i % outputs * inputs], double{bias[i % outputs]}));
  }
  return agree(got, exact, 1e-3, std::sqrt(x.size())) && got == portable;
}

bool check_top_pairs(const Isa& isa, const PairProblem& p) {
  Floats probabilities(p.images * p.k);
  Indices attributes(probabilities.size()), objects(probabilities.size()), candidates;
  const PairScores scores{p.by_attribute.data(), p.by_object.data(), p.bias.data(), p.images, p.attributes, p.objects};
  const TopPairs top{probabilities.data(), attributes.data(), objects.data()};
  top_pairs(isa, some_threads(), scores, p.k, top);
  if (!p.is_solved_by(probabilities, attributes, objects)) return false;

  for (size_t pair = 0; pair < p.bias.size(); ++pair) {
    if (p.bias[pair] != -INFINITY) candidates.push_back(pair);
  }
  std::fill(probabilities.begin(), probabilities.end(), NAN);
  top_pairs_among(isa, some_threads(), scores, candidates.data(), candidates.size(), p.k, top);
  return p.is_solved_by(probabilities, attributes, objects);
}

// A product whose very last sum is off by its lowest bit must not pass.
bool self_check_finds_a_fault(const rounded::Product* rounded::Products::* which) {
  static const rounded::Product* sound;
  rounded::Products products = find_isa("portable").products;
  sound = products.*which;
  const rounded::Product faulty{sound->block_rows, [](const rounded::Word* input, int64_t rows,
                                                      const rounded::Matrix& matrix, rounded::Word* sums) {
                                  sound->multiply(input, rows, matrix, sums);
                                  sums[rows * matrix.panels * kPanel - 1] ^= 1;
                                }};
  products.*which = &faulty;
  return !rounded::pass_self_check(products);
}

void check_precision(Tally& tally, const Isa& isa, const std::string& name) {
  const Precision precision = find_precision(name);
  const bool rounded = precision != Precision::kFp32;
  const int64_t stride = rounded ? 3 : 1;  // the Python tests cover their sizes too
  tally.record(check_transforms(isa, precision, {rounded ? 3 : 13, 300, 768}, 1), name + " at the benchmarks' widths");
  tally.record(check_transforms(isa, precision, {7, 33, rounded ? 49 : 257}, rounded ? 53 : 129),
               name + " over many tiles");
  for (int64_t number = 0; number < 50; number += stride) {
    const std::string label = ", case " + std::to_string(number);
    tally.record(check_transforms(isa, precision, {between(1, 14), number + 1, between(1, 300)}, number % 7),
                 name + label);
    if (precision == Precision::kInt8)
      tally.record(check_linear(isa, number, between(1, 99), number + 1), "linear" + label);
    if (!rounded) tally.record(check_top_pairs(isa, {number % 5, between(1, 20), number + 1}), "top pairs" + label);
  }
  if (!rounded) tally.record(check_top_pairs(isa, {7, 115, 245}), "many pairs");
  if (precision == Precision::kInt8) {
    tally.record(check_linear(isa, 2, 300, 700), "a layer whose outputs the threads share");
    tally.record(int8_has_the_usual_bits(isa), "int8's bits");
  }
}

}  // namespace

int main() {
  std::vector<Isa> isas(compiled_isas().begin(), compiled_isas().end());
#ifdef __x86_64__  // under qemu they would take a minute, and show nothing new
  for (const Isa& isa : stand_in_isas()) isas.push_back(isa);
#endif
  Tally tally;
  for (const Isa& isa : isas) {
    std::printf("%s: %s\n", isa.name, isa.supported ? "checking" : "not on this processor");
    if (!isa.supported) continue;
    tally.record(isa.automatic && rounded::pass_self_check(isa.products), "the self-check");
    for (const std::string precision : {"fp32", "int8", "bf16"}) {
      if (!isa.only_adds || precision == isa.only_adds) check_precision(tally, isa, precision);
    }
  }
  for (const auto product : {&rounded::Products::int8, &rounded::Products::int16, &rounded::Products::bf16}) {
    tally.record(self_check_finds_a_fault(product), "a planted fault");
  }
  return tally.exit_status();
}
