// The block that is running. Its threads are coroutines on one thread of the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

constexpr int kLanes = 32;
constexpr uint32_t kSharedBase = 1024;  // as on a GPU, shared addresses do not start at 0

void run_block(int capability, size_t shared_bytes, const std::function<void()>& thread);

void require(bool condition, const char* rule);
int capability();

// Shared memory from this address on, which must be aligned and hold `bytes`.
char* shared(uint32_t address, size_t bytes, size_t alignment);

void wait_until(const std::function<bool()>& ready);
void give_way();       // until every other warp has had a turn
void note_progress();  // after anything that another thread may be waiting for
void sync_threads(int barrier, int threads);

// Once every lane of the warp has come here, one of them calls `action` with each lane's arguments.
void meet_warp(void* arguments, void (*action)(void* const* lanes));

template <typename Arguments>
void as_warp(Arguments& arguments) {
  meet_warp(&arguments, [](void* const* lanes) { Arguments::run(reinterpret_cast<Arguments* const*>(lanes)); });
}

// Defined in instructions.cpp.
bool land_one_bulk_copy();
void finish_asynchronous_work();

}  // namespace emulator
