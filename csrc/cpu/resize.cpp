// The width is resized first and then the height, and each pass is rounded to 8 bits.
//
// Both passes blend whole lines, which vectorises. So the first turns a strip of 16 rows on its side, where each column
// is one line of 64 bytes, and turns the result back. Between the passes the photo is [height][padded side] pixels.
#include "cpu/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/isa.h"

namespace symnet::cpu {
namespace {

using Pixel = uint32_t;
constexpr int64_t kStrip = kBlendedAtOnce / sizeof(Pixel);

double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// For each output of one pass, the run of inputs that it blends, and their weights.
class Filter {
 public:
  Filter(const Isa& isa, int64_t inputs, int64_t outputs) : blend_(isa.kernels->blend_lines) {
    const double step = double(inputs) / outputs, widening = std::max(step, 1.0);
    const double reach = 2 * widening, narrowing = 1 / widening;
    std::vector<double> exact;
    for (int64_t output = 0; output < outputs; ++output) {
      const double centre = (output + 0.5) * step;
      const int64_t first = std::max<int64_t>(centre - reach + 0.5, 0);
      const int64_t end = std::min<int64_t>(centre + reach + 0.5, inputs);
      runs_.push_back({first, end - first, weights_.size()});
      exact.clear();
      double total = 0;
      for (int64_t input = first; input < end; ++input)
        total += exact.emplace_back(cubic((input - centre + 0.5) * narrowing));
      for (const double weight : exact) {
        weights_.push_back(static_cast<int32_t>(weight / total * (1 << kWeightBits) + std::copysign(0.5, weight)));
      }
    }
  }

  // `lines` has `length` pixels for each input.
  void apply(int64_t output, const Pixel* lines, int64_t length, Pixel* blended) const {
    const Run& run = runs_[output];
    blend_(reinterpret_cast<const uint8_t*>(lines + run.first * length), length * sizeof(Pixel),
           &weights_[run.first_weight], run.count, reinterpret_cast<uint8_t*>(blended));
  }

 private:
  struct Run {
    int64_t first, count;
    size_t first_weight;
  };

  decltype(VectorKernels::blend_lines) blend_;
  std::vector<Run> runs_;
  std::vector<int32_t> weights_;
};

}  // namespace

void stretch(const Isa& isa, const uint8_t* pixels, int64_t height, int64_t width, int64_t side, uint8_t* square) {
  const int64_t padded_side = (side + kStrip - 1) / kStrip * kStrip;
  const Filter across(isa, width, side), down(isa, height, side);
  std::vector<Pixel> columns(width * kStrip), narrowed(height * padded_side), line(padded_side);
  for (int64_t top = 0; top < height; top += kStrip) {
    const int64_t rows = std::min(kStrip, height - top);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* source = pixels + (top + row) * width * sizeof(Pixel);
      for (int64_t x = 0; x < width; ++x)
        std::memcpy(&columns[x * kStrip + row], source + x * sizeof(Pixel), sizeof(Pixel));
    }
    for (int64_t x = 0; x < side; ++x) {
      across.apply(x, columns.data(), kStrip, line.data());
      for (int64_t row = 0; row < rows; ++row) narrowed[(top + row) * padded_side + x] = line[row];
    }
  }
  for (int64_t y = 0; y < side; ++y) {
    down.apply(y, narrowed.data(), padded_side, line.data());
    for (int64_t x = 0; x < side; ++x) std::memcpy(square + (y * side + x) * 3, &line[x], 3);
  }
}

}  // namespace symnet::cpu
