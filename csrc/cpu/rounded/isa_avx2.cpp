// 16 registers of 8 words. A block's sums take two for each row, and a step's operands the rest.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/portable_dots.h"
#include "cpu/rounded/tile_kernel.h"
#include "cpu/rounded/x86_dots.h"

namespace symnet::cpu::rounded {

const TileKernels kAvx2Tiles = tile_kernels<8>();
const Product kAvx2Int8 = product<PairedInt8<8>, 4, 1>();
const Product kAvx2Int16 = product<PairedInt16<8>, 6, 1>();
const Product kAvx2Bf16 = product<WidenedBf16<8>, 4, 1>();

}  // namespace symnet::cpu::rounded
