// The CUDA runtime, for devices whose memory is the host's. Work runs as it is enqueued, one launch at a time.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "block.h"

struct EmulatedStream {
  int device;
  cudaGraph_t capture = nullptr;
};

namespace {

struct Device {
  int capability, multiprocessors, shared_bytes;
};

// Few multiprocessors, so that small tests fill the blocks and make the persistent ones take several tiles.
constexpr Device kDevices[] = {{90, 3, 227 * 1024}, {80, 2, 163 * 1024}, {86, 2, 99 * 1024}, {75, 2, 64 * 1024}};
constexpr size_t kDefaultSharedBytes = 48 * 1024;

thread_local int current_device = 0;
std::mutex lock;
std::map<std::pair<int, const void*>, size_t> allowed_shared_bytes;

bool exists(int device) { return device >= 0 && device < static_cast<int>(std::size(kDevices)); }

bool capturing(cudaStream_t stream) { return stream && stream->capture; }

cudaError_t enqueue(cudaStream_t stream, const std::function<void()>& work) {
  if (stream && stream->device != current_device) return cudaErrorInvalidDevice;
  capturing(stream) ? stream->capture->push_back(work) : work();
  return cudaSuccess;
}

}  // namespace

cudaError_t emulator::allow_shared_memory(const void* kernel, int bytes) {
  const std::lock_guard held(lock);
  if (bytes > kDevices[current_device].shared_bytes) return cudaErrorInvalidValue;
  allowed_shared_bytes[{current_device, kernel}] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  if (const std::lock_guard held(lock);
      config.gridDim.x == 0 || config.gridDim.y == 0 || config.blockDim.x == 0 || config.blockDim.x > 1024 ||
      config.dynamicSmemBytes > std::max(kDefaultSharedBytes, allowed_shared_bytes[{current_device, kernel}])) {
    return cudaErrorInvalidValue;
  }
  return enqueue(config.stream, [=, capability = kDevices[current_device].capability] {
    const std::lock_guard held(lock);
    gridDim = config.gridDim, blockDim = config.blockDim;
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(capability, config.dynamicSmemBytes, thread);
    }
  });
}

const char* cudaGetErrorString(cudaError_t error) {
  return std::data({"no error", "invalid argument", "invalid device ordinal", "not permitted during capture"})[error];
}

cudaError_t cudaGetDeviceCount(int* count) { return *count = std::size(kDevices), cudaSuccess; }

cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  return exists(device) ? (current_device = device, cudaSuccess) : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  if (!exists(device)) return cudaErrorInvalidDevice;
  const auto [capability, multiprocessors, shared_bytes] = kDevices[device];
  *value = std::data({capability / 10, capability % 10, multiprocessors, shared_bytes})[which];
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (posix_memalign(memory, 256, bytes)) return cudaErrorInvalidValue;
  std::memset(*memory, 0xff, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return enqueue(stream, [=] { std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(target)); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return *attributes = {cudaMemoryTypeDevice, 0}, cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new EmulatedStream{current_device}, cudaSuccess; }

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return capturing(stream) ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return *status = capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return stream->capture = new std::vector<std::function<void()>>, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return *graph = std::exchange(stream->capture, nullptr), cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return *ready = new std::vector(*graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t) {
  for (const auto& work : *ready) work();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
