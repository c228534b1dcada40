#include "cpu/packed.h"

#include <algorithm>
#include <stdexcept>

#include "cpu/rounded/kernels.h"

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

void require_layout(const Arrays& arrays, const Layout& layout) {
  check_packed_count(arrays.size(), layout.size());
  for (size_t i = 0; i < layout.size(); ++i) {
    if (arrays[i].element == layout[i].element && arrays[i].dims == layout[i].dims) continue;
    const std::string name = "packed[" + std::to_string(i) + "]";
    check_dims(name, arrays[i].dims, layout[i].dims);
    throw std::invalid_argument(name + " must have dtype as pack returned it");
  }
}

}  // namespace

Precision find_precision(const std::string& name) {
  if (name == "fp32") return Precision::kFp32;
  if (name == "int8") return Precision::kInt8;
  if (name == "bf16") return Precision::kBf16;
  throw std::invalid_argument("the precision on the CPU must be fp32, int8 or bf16, got '" + name + "'");
}

Layout packed_layout(Precision precision, const Shape& shape) {
  if (precision != Precision::kFp32) return rounded::transform_layout(precision, shape);
  const auto [a, d, h] = shape;
  constexpr Element kFloats = Element::kFloat32;
  return {{kFloats, {2, a, d}},
          {kFloats, {2, a, padded(h)}},
          {kFloats, {2, panels(h), d, kPanel}},
          {kFloats, {2, panels(d), padded(h), kPanel}},
          {kFloats, {2, padded(d)}}};
}

void pack(Precision precision, const Shape& shape, const Weights& plain, const Arrays& packed) {
  const int64_t width = shape.width, hidden = shape.hidden;
  const auto floats = [&](int i) { return packed[i].as<float>(); };
  std::copy_n(plain.gate, 2 * shape.attributes * width, floats(0));
  pad_rows(plain.shift, 2 * shape.attributes, hidden, floats(1));
  pad_rows(plain.bias, 2, width, floats(4));
  if (precision != Precision::kFp32) return rounded::pack_transform(precision, shape, plain, packed);
  for (int64_t n = 0; n < 2; ++n) {
    cut_into_panels(plain.w1 + n * hidden * width, hidden, width, width, floats(2) + n * padded(hidden) * width);
    cut_into_panels(plain.w2 + n * width * hidden, width, hidden, padded(hidden),
                    floats(3) + n * padded(width) * padded(hidden));
  }
}

Packed::Packed(Arrays given) : arrays(std::move(given)) {
  if (arrays.size() < kWeightNames.size()) check_packed_count(arrays.size(), kWeightNames.size());
  const Element of_w1 = arrays[2].element;
  precision = of_w1 == Element::kInt8   ? Precision::kInt8
              : of_w1 == Element::kBf16 ? Precision::kBf16
                                        : Precision::kFp32;
  shape = leading_shape("packed ", arrays[0].dims, arrays[1].dims);
  require_layout(arrays, packed_layout(precision, shape));
}

PackedLayer::PackedLayer(Arrays given) : arrays(std::move(given)) {
  check_packed_count(arrays.size(), kArrays);
  require_filled("packed[0]", arrays[0].dims, 1, "[inputs]");
  require_filled("packed[2]", arrays[2].dims, 1, "[outputs]");
  inputs = arrays[0].dims[0], outputs = arrays[2].dims[0];
  require_layout(arrays, layer_layout(outputs, inputs));
}

}  // namespace symnet::cpu
