// For products whose instructions the developers could not run: proves them on the processor at hand.
#pragma once

#include "cpu/rounded/layout.h"

namespace symnet::cpu::rounded {

// Whether each gives exactly the sums of a plain loop, at every size of block.
bool pass_self_check(const Products& products);

}  // namespace symnet::cpu::rounded
