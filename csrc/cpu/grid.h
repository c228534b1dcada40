// Walks a tile's rows.
#pragma once

#include "cpu/layout.h"
#include "cpu/simd.h"

namespace symnet::cpu {
namespace {

// Calls visit(row within the tile, image, attribute). It counts, because a division would cost as much as a narrow row.
template <typename Visit>
SYMNET_INLINE void for_each_row(const GridRows& rows, const Visit& visit) {
  int64_t image = rows.first / rows.per_image, place = rows.first % rows.per_image;
  for (int64_t r = 0; r < rows.count; ++r) {
    visit(r, image, rows.attribute ? rows.attribute[rows.first + r] : place);
    if (++place == rows.per_image) place = 0, ++image;
  }
}

}  // namespace
}  // namespace symnet::cpu
