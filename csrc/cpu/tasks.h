// Spreads work over the lent threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "cpu/kernels.h"

namespace symnet::cpu {

// Threads take the next task as they come free, so a slow or busy core delays the end by one task at most.
template <typename Task>
void for_each_task(const Threads& threads, int64_t tasks, const Task& task) {
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    for (int64_t index; (index = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) task(index);
  };
  const int64_t count = std::min(threads.available, tasks);
  if (count > 1) {
    threads.run(count, work);
  } else {
    work();
  }
}

// Calls tile(job, first, count) for `rows` rows of each of `jobs`, in near-equal tiles of whole blocks whose number is
// a multiple of the threads where possible. Tiles cut across images, so a single image keeps every thread busy.
template <typename Tile>
void for_each_tile(const Threads& threads, int64_t jobs, int64_t rows, int64_t block_rows, int64_t most_rows,
                   const Tile& tile) {
  const int64_t blocks = ceil_div(rows, block_rows), multiple = threads.available / std::gcd(threads.available, jobs);
  const int64_t tiles = std::min(blocks, ceil_div(ceil_div(rows, most_rows), multiple) * multiple);
  const auto start = [&](int64_t t) { return (t * (blocks / tiles) + std::min(t, blocks % tiles)) * block_rows; };
  for_each_task(threads, tiles * jobs, [&](int64_t task) {
    const int64_t first = start(task % tiles);
    tile(task / tiles, first, std::min(rows, start(task % tiles + 1)) - first);
  });
}

// Memory that starts on a cache line and only grows. Make it thread_local: faulting in fresh pages on each call would
// cost as much as scoring one image.
class Workspace {
 public:
  float* floats(int64_t count) {
    if (const size_t lines = panels(count); lines > lines_.size()) lines_.resize(lines);
    return reinterpret_cast<float*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    float values[kPanel];
  };
  std::vector<Line> lines_;
};

}  // namespace symnet::cpu
