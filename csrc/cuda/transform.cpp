// Chooses a kernel for distances and transforms, and cuts a call into launches.
#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cuda/job.h"
#include "cuda/kernels.h"

namespace symnet::cuda {
namespace {

// Each attribute reads the slab's embeddings again, so they should stay in the L2 cache.
constexpr int64_t kSlabImages = 16384;
constexpr int64_t kMostRows = 1 << 30;

bool built_wgmma() {
#ifdef SYMNET_HAS_WGMMA
  return true;
#else
  return false;
#endif
}

bool aligned(const Packed& packed, const float* f) {
  return packed.shape.width % 2 == 0 && reinterpret_cast<uintptr_t>(f) % 8 == 0;
}

const char* why_not_wgmma(const Launcher& launcher, const Packed& packed, const float* f) {
  if (launcher.capability() != 90) return "it needs an sm_90 GPU";
  if (!built_wgmma()) return "this build leaves out sm_90";
  if (packed.shape.width > kWidestWgmma) return "it takes embeddings up to 304 wide";
  if (!aligned(packed, f)) return "it takes embeddings of even width that start on 8 bytes";
  return nullptr;
}

Job job_for(const Packed& packed, const float* f, int64_t first_image, int64_t images) {
  const WeightsOf<float>& w = packed.weights;
  Job job{};
  job.weights = {w.gate, w.shift, w.w1, w.w2, w.bias};
  job.tiles = static_cast<const char*>(packed.tiles);
  job.attributes = packed.shape.attributes;
  job.width = packed.shape.width;
  job.hidden = padded_hidden(packed.shape.hidden);
  job.f = f + first_image * packed.shape.width;
  job.images = images;
  job.aligned = aligned(packed, f);
  return job;
}

void run(const Launcher& launcher, Precision precision, [[maybe_unused]] bool wgmma, const Job& job) {
  if (precision == Precision::kFp32) return run_fp32(launcher, job, false);
#ifdef SYMNET_HAS_WGMMA
  (wgmma ? run_wgmma : run_mma)(launcher, precision, job);
#else
  run_mma(launcher, precision, job);
#endif
  // An overflow anywhere leaves its row's result not finite (ptx.cuh). bf16 has the range of fp32.
  if (precision == Precision::kFp16) run_fp32(launcher, job, true);
}

void check_indices_on_host(const Launcher& launcher, const int64_t* attribute, int64_t images, const Shape& shape) {
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(launcher.stream(), &capture), "query the stream");
  if (capture != cudaStreamCaptureStatusNone) return;
  std::vector<int64_t> indices;
  for (int64_t first = 0; first < images; first += indices.size()) {
    indices.resize(std::min<int64_t>(images - first, 1 << 20));
    check(cudaMemcpyAsync(indices.data(), attribute + first, indices.size() * sizeof(int64_t), cudaMemcpyDeviceToHost,
                          launcher.stream()),
          "read the attribute indices");
    check(cudaStreamSynchronize(launcher.stream()), "read the attribute indices");
    check_indices(indices.data(), first, indices.size(), shape);
  }
}

}  // namespace

void moving_distances(const Stream& stream, const Packed& packed, const float* f, int64_t images, float* plus,
                      float* minus, Kernel kernel) {
  const Launcher launcher(stream);
  const char* obstacle = why_not_wgmma(launcher, packed, f);
  if (kernel != Kernel::kAutomatic && packed.precision == Precision::kFp32) {
    throw std::invalid_argument("the tensor-core kernels run fp16 and bf16, not fp32");
  }
  if (kernel == Kernel::kWgmma && obstacle) {
    throw std::invalid_argument(std::string("the wgmma kernel cannot run: ") + obstacle);
  }
  const int64_t attributes = packed.shape.attributes, slab = std::min(kSlabImages, kMostRows / attributes);
  for (int64_t first = 0; first < images; first += slab) {
    Job job = job_for(packed, f, first, std::min(slab, images - first));
    job.rows = job.images * job.attributes;
    job.networks = 2;
    job.coupled = plus + first * attributes;
    job.decoupled = minus + first * attributes;
    run(launcher, packed.precision, kernel != Kernel::kMma && !obstacle, job);
  }
}

void transform(const Stream& stream, const Packed& packed, bool decouple, const float* f, const int64_t* attribute,
               int64_t images, float* moved) {
  const Launcher launcher(stream);
  check_indices_on_host(launcher, attribute, images, packed.shape);
  for (int64_t first = 0; first < images; first += kMostRows) {
    Job job = job_for(packed, f, first, std::min(kMostRows, images - first));
    job.attribute = attribute + first;
    job.rows = job.images;
    job.first_network = decouple;
    job.networks = 1;
    job.coupled = job.decoupled = moved + first * packed.shape.width;
    run(launcher, packed.precision, false, job);
  }
}

}  // namespace symnet::cuda
