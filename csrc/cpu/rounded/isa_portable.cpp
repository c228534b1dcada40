// Vectors of 4 words. The blocks leave registers free for the operands' unpacked halves.
#include "cpu/rounded/builds.h"
#include "cpu/rounded/portable_dots.h"
#include "cpu/rounded/tile_kernel.h"

namespace symnet::cpu::rounded {

#ifdef __aarch64__
constexpr int kRows = 4;
#else
constexpr int kRows = 2;
#endif

const TileKernels kPortableTiles = tile_kernels<4>();
const Product kPortableInt8 = product<PortableInt8<4>, kRows, 1>();
const Product kPortableInt16 = product<PortableInt16<4>, kRows, 1>();
const Product kPortableBf16 = product<WidenedBf16<4>, kRows, 1>();

}  // namespace symnet::cpu::rounded
