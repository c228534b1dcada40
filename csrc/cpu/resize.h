// Stretches a photo to a square with the antialiased cubic filter, to the very bytes that Pillow gives.
#pragma once

#include <cstdint>

namespace symnet::cpu {

struct Isa;

constexpr int kWeightBits = 22;         // after the binary point
constexpr int64_t kBlendedAtOnce = 64;  // bytes; a line's length is a multiple of this

// `pixels [height, width, 4]` has red, green, blue and an unused byte. `square [side, side, 3]` gets the first three.
void stretch(const Isa& isa, const uint8_t* pixels, int64_t height, int64_t width, int64_t side, uint8_t* square);

}  // namespace symnet::cpu
