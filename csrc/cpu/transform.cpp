// Cuts the rows of the transform and of the image x attribute grid into tiles for tile_kernel.h.
#include "cpu/kernels.h"
#include "cpu/rounded/kernels.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace {

Weights network(const Packed& packed, int64_t n) {
  const auto half = [&](int i) { return packed.arrays[i].as<float>() + n * elements(packed.arrays[i].dims) / 2; };
  return {half(0), half(1), half(2), half(3), half(4)};
}

void run(const Isa& isa, const Threads& threads, const Packed& packed, const std::vector<Job>& jobs, int64_t images) {
  if (packed.precision != Precision::kFp32) return rounded::run_transform(isa, threads, packed, jobs, images);
  const int64_t rows = images * jobs[0].rows.per_image, block_rows = isa.kernels->block_rows;
  for_each_tile(threads, jobs.size(), rows, block_rows, kTileRows, [&](int64_t job, int64_t first, int64_t count) {
    thread_local Workspace workspace;
    Tile tile{packed.shape, network(packed, jobs[job].network), jobs[job].rows};
    tile.rows.first = first, tile.rows.count = count;
    isa.kernels->move_tile(tile, workspace.floats(scratch_floats(packed.shape)));
  });
}

}  // namespace

void moving_distances(const Isa& isa, const Threads& threads, const Packed& packed, const float* f, int64_t images,
                      float* plus, float* minus) {
  const auto into = [&](float* out) {
    return GridRows{f, nullptr, packed.shape.attributes, /*embeddings=*/false, out};
  };
  run(isa, threads, packed, {{0, into(plus)}, {1, into(minus)}}, images);
}

void distances_among(const Isa& isa, const Threads& threads, const Packed& packed, const float* f,
                     const int64_t* attribute, int64_t images, int64_t per_image, float* plus, float* minus) {
  check_indices(attribute, 0, images * per_image, packed.shape);
  const auto into = [&](float* out) { return GridRows{f, attribute, per_image, /*embeddings=*/false, out}; };
  run(isa, threads, packed, {{0, into(plus)}, {1, into(minus)}}, images);
}

void transform(const Isa& isa, const Threads& threads, const Packed& packed, bool decouple, const float* f,
               const int64_t* attribute, int64_t images, float* moved) {
  check_indices(attribute, 0, images, packed.shape);
  run(isa, threads, packed, {{decouple, {f, attribute, 1, /*embeddings=*/true, moved}}}, images);
}

}  // namespace symnet::cpu
