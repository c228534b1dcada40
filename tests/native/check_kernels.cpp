// Checks the CPU kernels against double precision with neither Python nor torch, so that it can run under qemu.
// Every buffer has exactly its stated size, which lets AddressSanitizer catch a stray read.
#include "cpu/kernels.h"
#include "cpu/std_threads.h"
#include "reference.h"

namespace symnet::cpu {
extern const VectorKernels kWideBlockKernels;
}

namespace {

using namespace symnet;
using namespace symnet::check;
using namespace symnet::cpu;

bool check_transforms(const Isa& isa, const Shape& shape, int64_t images) {
  const TransformProblem problem(shape, images);
  std::vector<Floats> p;
  for (const Dims& dims : packed_dims(shape)) p.emplace_back(elements(dims), NAN);
  pack(shape, {problem.gate.data(), problem.shift.data(), problem.w1.data(), problem.w2.data(), problem.bias.data()},
       {p[0].data(), p[1].data(), p[2].data(), p[3].data(), p[4].data()});
  const Weights packed{p[0].data(), p[1].data(), p[2].data(), p[3].data(), p[4].data()};

  const Threads threads = std_threads(between(1, 5));
  Floats distances[2] = {Floats(images * shape.attributes), Floats(images * shape.attributes)}, moved(problem.f.size());
  moving_distances(isa, threads, shape, packed, problem.f.data(), images, distances[0].data(), distances[1].data());
  for (int64_t network = 0; network < 2; ++network) {
    transform(isa, threads, shape, packed, network, problem.f.data(), problem.attribute.data(), images, moved.data());
    if (!agree(distances[network], problem.exact_distances(network))) return false;
    if (!agree(moved, problem.exact_moved(network))) return false;
  }
  return true;
}

bool check_top_pairs(const Isa& isa, const PairProblem& p) {
  Floats probabilities(p.images * p.k);
  Indices attributes(probabilities.size()), objects(probabilities.size());
  top_pairs(isa, std_threads(between(1, 5)),
            {p.by_attribute.data(), p.by_object.data(), p.bias.data(), p.images, p.attributes, p.objects}, p.k,
            {probabilities.data(), attributes.data(), objects.data()});
  return p.is_solved_by(probabilities, attributes, objects);
}

}  // namespace

int main() {
  std::vector<Isa> isas(compiled_isas().begin(), compiled_isas().end());
  isas.push_back({"avx512's blocking without its instructions", &kWideBlockKernels, true, false});
  Tally tally;
  for (const Isa& isa : isas) {
    std::printf("%s: %s\n", isa.name, isa.supported ? "checking" : "not on this processor");
    if (!isa.supported) continue;
    tally.record(check_transforms(isa, {13, 300, 768}, 1), "the benchmarks' widths");
    tally.record(check_transforms(isa, {7, 33, 257}, 129), "many tiles");
    tally.record(check_top_pairs(isa, {7, 115, 245}), "many pairs");
    for (int64_t number = 0; number < 50; ++number) {
      const std::string label = ", case " + std::to_string(number);
      tally.record(check_transforms(isa, {between(1, 14), number + 1, between(1, 300)}, number % 7),
                   "transforms" + label);
      tally.record(check_top_pairs(isa, {number % 5, between(1, 20), number + 1}), "top pairs" + label);
    }
  }
  return tally.exit_status();
}
