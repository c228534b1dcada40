// 32 registers of 16 words. A block's sums take two for each row, and a step's operands the rest.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/portable_dots.h"
#include "cpu/rounded/tile_kernel.h"
#include "cpu/rounded/x86_dots.h"

namespace symnet::cpu::rounded {

const TileKernels kAvx512Tiles = tile_kernels<16>();
const Product kAvx512Int8 = product<PairedInt8<16>, 8, 2>();
const Product kAvx512Int16 = product<PairedInt16<16>, 12, 2>();
const Product kAvx512Bf16 = product<WidenedBf16<16>, 8, 2>();

}  // namespace symnet::cpu::rounded
