// Threads for callers that have no pool of their own.
#pragma once

#include <future>
#include <vector>

#include "cpu/kernels.h"

namespace symnet::cpu {

inline Threads std_threads(int64_t available) {
  return {available, [](int64_t count, const std::function<void()>& work) {
            std::vector<std::future<void>> others;
            for (int64_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, work));
            work();
            for (auto& other : others) other.get();
          }};
}

}  // namespace symnet::cpu
