// Checked calls of the CUDA runtime, for the host code beside the kernels.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <iterator>
#include <stdexcept>
#include <type_traits>

#include "cuda/device.h"
#include "cuda/layout.h"

namespace symnet::cuda {

void check(cudaError_t error, const char* action);

// Makes the stream's device current for as long as it lives.
class Launcher {
 public:
  explicit Launcher(const Stream& stream);
  ~Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  template <typename... Arguments>
  void launch(void (*kernel)(Arguments...), dim3 blocks, int threads, int shared_bytes, Arguments... arguments) const {
    if (shared_bytes > kDefaultSharedBytes) {
      // Always the device's limit: a size of this launch's own could lower the setting under another thread's launch.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_limit()),
            "raise a kernel's shared memory");
    }
    cudaLaunchConfig_t config{};
    config.gridDim = blocks;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream();
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
  }

  cudaStream_t stream() const { return static_cast<cudaStream_t>(stream_.handle); }
  int capability() const;  // 90 for sm_90
  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }
  int shared_bytes_limit() const { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

 private:
  static constexpr int kDefaultSharedBytes = 48 * 1024;

  int attribute(cudaDeviceAttr which) const;

  const Stream stream_;
  int previous_device_;
};

// Calls `function` with the padded width as a compile-time constant.
template <size_t Index = 0, typename Function>
void with_width(int width, const Function& function) {
  if (width <= kPaddedWidths[Index]) {
    function(std::integral_constant<int, kPaddedWidths[Index]>());
  } else if constexpr (Index + 1 < std::size(kPaddedWidths)) {
    with_width<Index + 1>(width, function);
  } else {
    throw std::logic_error("no kernel is this wide");
  }
}

}  // namespace symnet::cuda
