// What the bindings need from the CUDA runtime, without its types.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace symnet::cuda {

struct Stream {
  int device;
  void* handle;  // a cudaStream_t
};

// Why the kernels cannot run on this device, or nothing if they can.
std::optional<std::string> why_unusable(int device);

// The device that holds this memory, or nothing if no device does.
std::optional<int> device_of(const void* pointer);

std::shared_ptr<void> allocate(int device, int64_t bytes);

// Makes later work on `stream` wait for what `producer` holds now.
void wait_for(const Stream& stream, void* producer);

void synchronize(const Stream& stream);

}  // namespace symnet::cuda
