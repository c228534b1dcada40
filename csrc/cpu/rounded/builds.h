// What each isa_*.cpp beside this file defines.
#pragma once

#include "cpu/rounded/layout.h"

namespace symnet::cpu::rounded {

extern const TileKernels kPortableTiles, kAvx2Tiles, kAvx512Tiles;

extern const Product kPortableInt8, kPortableInt16, kPortableBf16;
extern const Product kAvx2Int8, kAvx2Int16, kAvx2Bf16;
extern const Product kAvx512Int8, kAvx512Int16, kAvx512Bf16;
extern const Product kAvxVnniInt8, kAvxVnniInt16;
extern const Product kAvx512VnniInt8, kAvx512VnniInt16;
extern const Product kAvx512NativeBf16;
extern const Product kArmDotInt8;
extern const Product kArmNativeBf16;

}  // namespace symnet::cpu::rounded
