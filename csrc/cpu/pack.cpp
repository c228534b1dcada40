#include <algorithm>

#include "cpu/kernels.h"

namespace symnet::cpu {
namespace {

void pad_rows(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row) {
    float* end = std::copy_n(from + row * columns, columns, to + row * padded(columns));
    std::fill_n(end, padded(columns) - columns, 0.0f);
  }
}

// [outputs, inputs] to [panels(outputs), depth, 16], where depth >= inputs.
void cut_into_panels(const float* from, int64_t outputs, int64_t inputs, int64_t depth, float* to) {
  for (int64_t first = 0; first < outputs; first += kPanel) {
    for (int64_t input = 0; input < depth; ++input) {
      for (int64_t output = first; output < first + kPanel; ++output) {
        *to++ = output < outputs && input < inputs ? from[output * inputs + input] : 0.0f;
      }
    }
  }
}

}  // namespace

std::vector<Dims> packed_dims(const Shape& shape) {
  const auto [a, d, h] = shape;
  return {{2, a, d}, {2, a, padded(h)}, {2, panels(h), d, kPanel}, {2, panels(d), padded(h), kPanel}, {2, padded(d)}};
}

void pack(const Shape& shape, const Weights& plain, const WeightsOf<float>& packed) {
  const int64_t width = shape.width, hidden = shape.hidden;
  std::copy_n(plain.gate, 2 * shape.attributes * width, packed.gate);
  pad_rows(plain.shift, 2 * shape.attributes, hidden, packed.shift);
  pad_rows(plain.bias, 2, width, packed.bias);
  for (int64_t n = 0; n < 2; ++n) {
    cut_into_panels(plain.w1 + n * hidden * width, hidden, width, width, packed.w1 + n * padded(hidden) * width);
    cut_into_panels(plain.w2 + n * width * hidden, width, hidden, padded(hidden),
                    packed.w2 + n * padded(width) * padded(hidden));
  }
}

}  // namespace symnet::cpu
