#include "cuda/device.h"

#include <stdexcept>

#include "cuda/launch.h"

namespace symnet::cuda {
namespace {

int device_attribute(int device, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "query the device");
  return value;
}

int device_capability(int device) {
  return 10 * device_attribute(device, cudaDevAttrComputeCapabilityMajor) +
         device_attribute(device, cudaDevAttrComputeCapabilityMinor);
}

}  // namespace

void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  throw std::runtime_error("CUDA " + std::to_string(CUDART_VERSION / 1000) + " could not " + action + ": " +
                           cudaGetErrorString(error));
}

Launcher::Launcher(const Stream& stream) : stream_(stream) {
  check(cudaGetDevice(&previous_device_), "find the current device");
  if (previous_device_ != stream.device) check(cudaSetDevice(stream.device), "select the device");
}

Launcher::~Launcher() {
  if (previous_device_ != stream_.device) cudaSetDevice(previous_device_);
}

int Launcher::capability() const { return device_capability(stream_.device); }

int Launcher::attribute(cudaDeviceAttr which) const { return device_attribute(stream_.device, which); }

std::optional<std::string> why_unusable(int device) {
  try {
    const int capability = device_capability(device);
    if (capability >= SYMNET_OLDEST_GPU) return std::nullopt;
    return "the GPU is sm_" + std::to_string(capability) + ", and the kernels were built for sm_" +
           std::to_string(SYMNET_OLDEST_GPU) + " and later";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

std::optional<int> device_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "look up an array's device");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) return std::nullopt;
  return attributes.device;
}

std::shared_ptr<void> allocate(int device, int64_t bytes) {
  const Launcher on_device({device, nullptr});
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate memory");
  return {memory, [](void* owned) { cudaFree(owned); }};
}

void wait_for(const Stream& stream, void* producer) {
  if (producer == stream.handle) return;
  const Launcher launcher(stream);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  cudaError_t error = cudaEventRecord(event, static_cast<cudaStream_t>(producer));
  if (error == cudaSuccess) error = cudaStreamWaitEvent(launcher.stream(), event, 0);
  cudaEventDestroy(event);
  check(error, "wait for an array's stream");
}

void synchronize(const Stream& stream) {
  const Launcher launcher(stream);
  check(cudaStreamSynchronize(launcher.stream()), "finish a stream's work");
}

}  // namespace symnet::cuda
