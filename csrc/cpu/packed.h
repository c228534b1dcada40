// Packed weights, as the arrays that a binding owns. The kernels say which to allocate, and check those that come back.
#pragma once

#include <string>
#include <vector>

#include "common/shapes.h"

namespace symnet::cpu {

enum class Precision { kFp32, kInt8, kBf16 };

// Throws std::invalid_argument unless the name is fp32, int8 or bf16.
Precision find_precision(const std::string& name);

enum class Element { kFloat32, kInt8, kInt16, kBf16, kOther };

struct ArraySize {
  Element element;
  Dims dims;
};
using Layout = std::vector<ArraySize>;

// Contiguous.
struct Array : ArraySize {
  void* data;

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};
using Arrays = std::vector<Array>;

Layout packed_layout(Precision precision, const Shape& shape);
void pack(Precision precision, const Shape& shape, const Weights& plain, const Arrays& packed);

// The type of the matrices tells the precision. Throws std::invalid_argument unless the arrays have its layout.
struct Packed {
  explicit Packed(Arrays arrays);
  Arrays arrays;
  Precision precision;
  Shape shape;  // with `hidden` padded
};

// The same three for a dense layer: weight [outputs, inputs] and bias [outputs].
Layout layer_layout(int64_t outputs, int64_t inputs);
void pack_layer(const float* weight, const float* bias, const Array* packed);

struct PackedLayer {
  static constexpr size_t kArrays = 3;
  explicit PackedLayer(Arrays arrays);
  Arrays arrays;
  int64_t outputs, inputs;
};

}  // namespace symnet::cpu
