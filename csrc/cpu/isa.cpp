#include "cpu/isa.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <stdexcept>
#include <string>

namespace symnet::cpu {

IsaList compiled_isas() {
  static const Isa isas[] = {
#ifdef SYMNET_X86
      {"avx512", &kAvx512Kernels, __builtin_cpu_supports("avx512f") != 0, true},
      {"avx2", &kAvx2Kernels, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), true},
#endif
      {"portable", &kPortableKernels, true, true},
  };
  return {std::begin(isas), std::end(isas)};
}

const Isa& find_isa(const char* name) {
  std::string usable;
  for (const Isa& isa : compiled_isas()) {
    if (!isa.supported) continue;
    if (std::string(name) == isa.name) return isa;
    usable += (usable.empty() ? "" : ", ") + std::string(isa.name);
  }
  throw std::invalid_argument("the instruction set '" + std::string(name) +
                              "' is not available on this processor; SYMNET_CPU_ISA may be one of " + usable);
}

const Isa& default_isa() {
  static const Isa& chosen = []() -> const Isa& {
    const char* requested = std::getenv("SYMNET_CPU_ISA");
    if (requested && *requested) return find_isa(requested);
    const IsaList isas = compiled_isas();
    return *std::find_if(isas.begin(), isas.end(), [](const Isa& isa) { return isa.supported && isa.automatic; });
  }();
  return chosen;
}

}  // namespace symnet::cpu
