#include "block.h"

#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kMostThreads = 1024, kBarriers = 16;
constexpr size_t kStackBytes = 128 * 1024;

// swapcontext makes a system call, and a small test switches millions of times. So a context only starts each
// coroutine, once, and the compiler's own setjmp switches between them.
using Place = void* [5];

[[gnu::noipa]] void jump(Place& to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_to(Place& to, Place& from) {
  if (!__builtin_setjmp(from)) jump(to);
}

struct Thread {
  std::unique_ptr<char[]> stack;
  Place place;
  bool finished;
  const std::function<bool()>* ready;
};

struct Meeting {
  int arrived = 0;
  uint64_t generation = 0;
};

struct Warp : Meeting {
  void* arguments[kLanes];
  void (*action)(void* const*);
};

Thread threads[kMostThreads];
Warp warps[kMostThreads / kLanes];
Meeting barriers[kBarriers];
Place scheduler;
const std::function<void()>* body;
uint64_t progress, rounds;
int giving_way;
int device_capability;
char* shared_memory;
size_t shared_size;
std::mt19937 generator(0);

void yield() { switch_to(scheduler, threads[threadIdx.x].place); }

void coroutine() {
  for (;; yield()) {
    (*body)();
    threads[threadIdx.x].finished = true;
    note_progress();
  }
}

[[gnu::noipa]] void start(Thread& thread) {
  static ucontext_t context;
  thread.stack.reset(new char[kStackBytes]);
  getcontext(&context);
  context.uc_stack = {thread.stack.get(), 0, kStackBytes};
  makecontext(&context, coroutine, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_until_blocked(int warp) {
  const int flip = generator() % kLanes;
  for (uint64_t before = ~progress; before != progress;) {
    before = progress;
    for (int lane = 0; lane < kLanes; ++lane) {
      Thread& thread = threads[threadIdx.x = warp * kLanes + (lane ^ flip)];
      if (thread.finished || (thread.ready && !(*thread.ready)())) continue;
      note_progress();
      thread.stack ? switch_to(thread.place, scheduler) : start(thread);
    }
  }
}

// Returns true to the last to arrive, which must call leave().
bool arrive_last(Meeting& meeting, int count) {
  if (++meeting.arrived == count) return true;
  const uint64_t generation = meeting.generation;
  wait_until([&meeting, generation] { return meeting.generation != generation; });
  return false;
}

void leave(Meeting& meeting) {
  meeting.arrived = 0;
  ++meeting.generation;
  note_progress();
}

struct Exchange {
  uint32_t value, result;
  int from_lane;

  static void run(Exchange* const* lanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane]->result = lanes[lanes[lane]->from_lane]->value;
  }
};

struct Vote {
  bool value;

  static void run(Vote* const* lanes) {
    const bool any = std::any_of(lanes, lanes + kLanes, [](Vote* lane) { return lane->value; });
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane]->value = any;
  }
};

}  // namespace

void run_block(int capability, size_t shared_bytes, const std::function<void()>& thread) {
  require(blockDim.x % kLanes == 0, "a block is made of whole warps");
  void* memory = nullptr;
  require(posix_memalign(&memory, 1024, shared_bytes) == 0, "shared memory can be allocated");
  shared_memory = static_cast<char*>(std::memset(memory, 0xff, shared_size = shared_bytes));
  device_capability = capability;
  body = &thread;
  std::for_each(threads, threads + blockDim.x, [](Thread& each) { each.finished = false; });
  std::vector<int> order(blockDim.x / kLanes);
  std::iota(order.begin(), order.end(), 0);
  while (!std::all_of(threads, threads + blockDim.x, [](const Thread& each) { return each.finished; })) {
    const uint64_t before = progress;
    std::shuffle(order.begin(), order.end(), generator);
    std::for_each(order.begin(), order.end(), run_until_blocked);
    ++rounds;
    require(progress != before || giving_way || land_one_bulk_copy(), "a block does not deadlock");
  }
  finish_asynchronous_work();
  std::free(memory);
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "emulator: broken in block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, rule);
  std::abort();
}

int capability() { return device_capability; }

char* shared(uint32_t address, size_t bytes, size_t alignment) {
  require(address >= kSharedBase && address - kSharedBase + bytes <= shared_size, "a shared address is in range");
  require(address % alignment == 0, "a shared address is aligned");
  return shared_memory + (address - kSharedBase);
}

void wait_until(const std::function<bool()>& ready) {
  if (ready()) return;
  threads[threadIdx.x].ready = &ready;
  yield();
  threads[threadIdx.x].ready = nullptr;
}

void give_way() {
  ++giving_way;
  wait_until([until = rounds + 2] { return rounds >= until; });
  --giving_way;
}

void note_progress() { ++progress; }

void sync_threads(int barrier, int count) {
  if (arrive_last(barriers[barrier], count)) leave(barriers[barrier]);
}

void meet_warp(void* arguments, void (*action)(void* const*)) {
  Warp& warp = warps[threadIdx.x / kLanes];
  require(warp.arrived == 0 || warp.action == action, "the lanes of a warp meet at the same instruction");
  warp.action = action;
  warp.arguments[threadIdx.x % kLanes] = arguments;
  if (!arrive_last(warp, kLanes)) return;
  action(warp.arguments);
  leave(warp);
}

uint32_t exchange(unsigned mask, uint32_t value, int from_lane) {
  require(mask == ~0u, "a shuffle names the whole warp");
  Exchange exchange{value, 0, from_lane};
  as_warp(exchange);
  return exchange.result;
}

}  // namespace emulator

bool __any_sync(unsigned mask, bool value) {
  emulator::require(mask == ~0u, "a vote names the whole warp");
  emulator::Vote vote{value};
  emulator::as_warp(vote);
  return vote.value;
}

void __syncwarp() {
  emulator::meet_warp(nullptr, [](void* const*) {});
}

void __syncthreads() { emulator::sync_threads(0, blockDim.x); }
