#pragma once

#include <vector>

#include "cpu/isa.h"

// The source and blocking of the newer x86 kernels, compiled for the baseline processor so that they run anywhere.
std::vector<symnet::cpu::Isa> stand_in_isas();
