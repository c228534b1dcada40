// Spreads numbered tasks over the lent threads.
#pragma once

#include <algorithm>
#include <atomic>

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

}  // namespace symnet::cpu
