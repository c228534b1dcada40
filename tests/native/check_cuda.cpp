// Checks the CUDA kernels on awkward shapes, on every device: real ones under compute-sanitizer, or the emulator's
// under AddressSanitizer. Every buffer is an allocation of exactly its stated size, so that either catches a stray
// access.
#include <cstring>
#include <memory>

#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "reference.h"

namespace {

using namespace symnet;
using namespace symnet::check;
using cuda::Kernel;
using cuda::Precision;

cudaStream_t handle_of(const cuda::Stream& stream) { return static_cast<cudaStream_t>(stream.handle); }

template <typename T>
class Buffer {
 public:
  // `skip` elements come first, which moves the array off its alignment.
  Buffer(const cuda::Stream& stream, const std::vector<T>& values, size_t skip = 0)
      : stream_(stream),
        size_(values.size()),
        memory_(cuda::allocate(stream.device, (skip + size_) * sizeof(T))),
        data_(static_cast<T*>(memory_.get()) + skip) {
    copy(data_, values.data(), cudaMemcpyHostToDevice);
  }

  operator T*() const { return data_; }

  std::vector<T> read() const {
    std::vector<T> values(size_);
    copy(values.data(), data_, cudaMemcpyDeviceToHost);
    return values;
  }

 private:
  void copy(T* target, const T* source, cudaMemcpyKind kind) const {
    const cuda::Launcher on_device(stream_);
    if (size_) cuda::check(cudaMemcpyAsync(target, source, size_ * sizeof(T), kind, handle_of(stream_)), "copy");
    cuda::synchronize(stream_);
  }

  cuda::Stream stream_;
  size_t size_;
  std::shared_ptr<void> memory_;
  T* data_;
};

bool same_bits(const Floats& a, const Floats& b) {
  return a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// A problem on a device, with outputs that start as NaN.
struct Loaded {
  Loaded(const cuda::Stream& stream, const TransformProblem& p, Precision precision, size_t skip = 0)
      : stream(stream),
        images(p.images),
        f(stream, p.f, skip),
        plus(stream, Floats(p.images * p.shape.attributes, NAN)),
        minus(stream, Floats(p.images * p.shape.attributes, NAN)),
        moved(stream, Floats(p.f.size(), NAN)),
        attribute(stream, p.attribute) {
    for (const Dims& dims : cuda::packed_dims(p.shape)) {
      const bool halves = arrays.size() + 1 == cuda::kPackedArrays && precision != Precision::kFp32;
      arrays.emplace_back(stream, Floats(elements(dims) / (halves ? 2 : 1), NAN));
    }
    packed = {p.shape, precision, {arrays[0], arrays[1], arrays[2], arrays[3], arrays[4]}, arrays[5]};
    const Buffer<float> plain[] = {
        {stream, p.gate}, {stream, p.shift}, {stream, p.w1}, {stream, p.w2}, {stream, p.bias}};
    cuda::pack(stream, {plain[0], plain[1], plain[2], plain[3], plain[4]}, packed);
    cuda::synchronize(stream);
  }

  void distances(Kernel kernel = Kernel::kAutomatic) {
    cuda::moving_distances(stream, packed, f, images, plus, minus, kernel);
  }
  void transform(bool decouple) { cuda::transform(stream, packed, decouple, f, attribute, images, moved); }

  cuda::Stream stream;
  int64_t images;
  Buffer<float> f, plus, minus, moved;
  Buffer<int64_t> attribute;
  std::vector<Buffer<float>> arrays;
  cuda::Packed packed;
};

double tolerance(Precision precision) {
  return precision == Precision::kFp16 ? 1e-3 : precision == Precision::kBf16 ? 1e-2 : 1e-5;
}

bool check_transforms(const cuda::Stream& stream, const TransformProblem& problem, Precision precision,
                      size_t skip = 0) {
  Loaded loaded(stream, problem, precision, skip);
  const Doubles plus = problem.exact_distances(0), minus = problem.exact_distances(1);
  loaded.distances();
  const bool decouple = between(0, 1);
  loaded.transform(decouple);
  const double norm_of_f = std::sqrt(std::inner_product(problem.f.begin(), problem.f.end(), problem.f.begin(), 0.0));
  const auto close = [&](const Buffer<float>& got, const Doubles& exact) {
    return agree(got.read(), exact, tolerance(precision), norm_of_f);
  };
  return close(loaded.plus, plus) && close(loaded.minus, minus) && close(loaded.moved, problem.exact_moved(decouple));
}

// Each way to leave fp16's range. Every row overflows, so all must come out as exact as in fp32.
bool check_overflow(const cuda::Stream& stream, int way) {
  TransformProblem problem({3, 10, 2}, 50);
  const auto fill = [](Floats& values, float with) { std::fill(values.begin(), values.end(), with); };
  if (way == 0) {  // the gated input, so as to drive every unit to -inf when the true value is positive
    fill(problem.gate, 1), fill(problem.w1, -1e-3f), fill(problem.shift, 2000), fill(problem.f, 1e5);
    fill(problem.w2, 100);
  }
  if (way == 1) fill(problem.shift, 1e6);
  if (way == 2) problem.w1[0] = problem.w1[problem.w1.size() / 2] = -1e5;
  if (way == 3) problem.w2[7] = problem.w2.back() = 1e5;
  Loaded loaded(stream, problem, Precision::kFp16);
  loaded.distances();
  loaded.transform(true);
  return agree(loaded.plus.read(), problem.exact_distances(0)) && agree(loaded.moved.read(), problem.exact_moved(1));
}

bool check_graph(const cuda::Stream& stream, Precision precision) {
  TransformProblem problem({5, 20, 70}, 9);
  Loaded direct(stream, problem, precision);
  direct.distances();
  direct.transform(false);
  problem.attribute[0] = int64_t{1} << 40;
  Loaded captured(stream, problem, precision);

  const cuda::Launcher on_device(stream);
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cuda::check(cudaStreamBeginCapture(handle_of(stream), cudaStreamCaptureModeGlobal), "begin a capture");
  captured.distances();
  captured.transform(false);
  cuda::check(cudaStreamEndCapture(handle_of(stream), &graph), "end a capture");
  const bool waited = std::isnan(captured.plus.read()[0]);
  cuda::check(cudaGraphInstantiate(&ready, graph, 0), "instantiate a graph");
  cuda::check(cudaGraphLaunch(ready, handle_of(stream)), "launch a graph");
  const Floats moved = captured.moved.read(), wanted = direct.moved.read();
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
  const auto second_row = moved.begin() + problem.shape.width;
  return waited && same_bits(captured.plus.read(), direct.plus.read()) &&
         std::all_of(moved.begin(), second_row, [](float value) { return std::isnan(value); }) &&
         std::equal(second_row, moved.end(), wanted.begin() + problem.shape.width);
}

bool check_top_pairs(const cuda::Stream& stream, const PairProblem& p) {
  const Buffer<float> by_attribute(stream, p.by_attribute), by_object(stream, p.by_object), bias(stream, p.bias);
  const Buffer<float> probabilities(stream, Floats(p.images * p.k, NAN));
  const Buffer<int64_t> attributes(stream, Indices(p.images * p.k)), objects(stream, Indices(p.images * p.k));
  cuda::top_pairs(stream, {by_attribute, by_object, bias, p.images, p.attributes, p.objects}, p.k,
                  {probabilities, attributes, objects});
  return p.is_solved_by(probabilities.read(), attributes.read(), objects.read());
}

void check_device(const cuda::Stream& stream, Tally& tally) {
  const auto transforms = [&](Shape shape, int64_t images, Precision precision, size_t skip = 0) {
    tally.record(check_transforms(stream, {shape, images}, precision, skip),
                 "A, D, H, B, precision = " + std::to_string(shape.attributes) + ", " + std::to_string(shape.width) +
                     ", " + std::to_string(shape.hidden) + ", " + std::to_string(images) + ", " +
                     std::to_string(static_cast<int>(precision)));
  };
  int previous = 0;
  for (int width : cuda::kPaddedWidths) {  // both ends of each kernel's range
    transforms({3, width, 65}, 13, Precision::kFp16);
    transforms({5, previous + 1, between(1, 64)}, 3, Precision::kBf16);
    transforms({3, width - 1, 129}, 3, Precision::kFp32);
    previous = width;
  }
  for (Precision precision : {Precision::kFp16, Precision::kBf16, Precision::kFp32}) {
    transforms({1, 1, 1}, 1, precision);
    transforms({4, 6, 5}, 0, precision);
    transforms({7, 34, 30}, 5, precision, 1);
    transforms({3, 18, 70}, 151, precision);
    tally.record(check_graph(stream, precision), "a captured graph");
  }
  transforms({43, 300, 130}, 7, Precision::kFp16);  // full blocks, and more tiles than stages
  for (int way = 0; way < 4; ++way) tally.record(check_overflow(stream, way), "overflow " + std::to_string(way));

  tally.record(check_top_pairs(stream, {2, 115, 245}), "many pairs");
  tally.record(check_top_pairs(stream, {1, 150, 513}), "a share longer than the block");
  tally.record(check_top_pairs(stream, {1, 9, 35, 315}), "more places than candidates");
  for (int64_t number = 0; number < 8; ++number) {
    tally.record(check_top_pairs(stream, {number % 3, between(1, 20), 1 + number * 9}), "top pairs");
  }
}

}  // namespace

int main() {
  Tally tally;
  int devices = 0;
  cuda::check(cudaGetDeviceCount(&devices), "count the devices");
  for (int device = 0; device < devices; ++device) {
    const auto obstacle = cuda::why_unusable(device);
    std::printf("device %d: %s\n", device, obstacle.value_or("checking").c_str());
    if (obstacle) continue;
    cudaStream_t handle;
    {
      const cuda::Launcher on_device({device, nullptr});
      cuda::check(cudaStreamCreate(&handle), "create a stream");
    }
    check_device({device, handle}, tally);
    if (device == 0)
      tally.record(check_transforms({device, handle}, {{1, 2, 3}, 16400}, Precision::kFp16), "two slabs");
    cudaStreamDestroy(handle);
  }
  return tally.exit_status();
}
