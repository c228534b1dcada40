// Cuts the rows of the transform and of the image x attribute grid into tiles for tile_kernel.h.
#include <cstdint>
#include <numeric>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace {

Weights network(const Shape& shape, const Weights& packed, int64_t n) {
  const int64_t width = shape.width, hidden = padded(shape.hidden);
  return {packed.gate + n * shape.attributes * width, packed.shift + n * shape.attributes * hidden,
          packed.w1 + n * hidden * width, packed.w2 + n * padded(width) * hidden, packed.bias + n * padded(width)};
}

// Kept from call to call, because faulting in fresh pages would cost as much as scoring one image.
float* thread_scratch(const Shape& shape) {
  struct alignas(64) Line {
    float values[kPanel];
  };
  thread_local std::vector<Line> lines;
  lines.resize(scratch_floats(shape) / kPanel);
  return reinterpret_cast<float*>(lines.data());
}

// Runs `rows` rows of each of `jobs`, in near-equal tiles whose number is a multiple of the threads where possible.
// Tiles cut across images, so a single image keeps every thread busy.
void run_tiles(const Isa& isa, const Threads& threads, std::initializer_list<Tile> jobs, int64_t rows) {
  const int64_t job_count = jobs.size(), block_rows = isa.kernels->block_rows, blocks = ceil_div(rows, block_rows);
  const int64_t multiple = threads.available / std::gcd(threads.available, job_count);
  const int64_t tiles = std::min(blocks, ceil_div(ceil_div(rows, kTileRows), multiple) * multiple);
  for_each_task(threads, tiles * job_count, [&](int64_t task) {
    const auto start = [&](int64_t t) { return (t * (blocks / tiles) + std::min(t, blocks % tiles)) * block_rows; };
    Tile tile = jobs.begin()[task / tiles];
    tile.first_row = start(task % tiles);
    tile.rows = std::min(rows, start(task % tiles + 1)) - tile.first_row;
    isa.kernels->move_tile(tile, thread_scratch(tile.shape));
  });
}

}  // namespace

void moving_distances(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, const float* f,
                      int64_t images, float* plus, float* minus) {
  const Tile couple{shape, network(shape, packed, 0), f, nullptr, 0, 0, plus};
  const Tile decouple{shape, network(shape, packed, 1), f, nullptr, 0, 0, minus};
  run_tiles(isa, threads, {couple, decouple}, images * shape.attributes);
}

void transform(const Isa& isa, const Threads& threads, const Shape& shape, const Weights& packed, bool decouple,
               const float* f, const int64_t* attribute, int64_t images, float* moved) {
  check_indices(attribute, 0, images, shape);
  run_tiles(isa, threads, {Tile{shape, network(shape, packed, decouple), f, attribute, 0, 0, moved}}, images);
}

}  // namespace symnet::cpu
