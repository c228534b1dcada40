#include "cpu/isa.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/rounded/builds.h"
#include "cpu/rounded/self_check.h"

#ifdef SYMNET_X86
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace symnet::cpu {
namespace {

using namespace rounded;

// `base` with other products. These have run on few processors or on none, so each must prove itself here.
[[maybe_unused]] Isa extended(Isa base, const char* name, const char* adds, bool supported, const Products& products) {
  supported = supported && base.supported;
  return {name, base.kernels, base.tiles, products, adds, supported, supported && pass_self_check(products)};
}

// Slowest first.
std::vector<Isa> list_isas() {
  std::vector<Isa> isas{{"portable",
                         &kPortableKernels,
                         &kPortableTiles,
                         {&kPortableInt8, &kPortableInt16, &kPortableBf16},
                         nullptr,
                         true,
                         true}};
#ifdef SYMNET_X86
  // Compilers differ in the names that __builtin_cpu_supports knows, so the newer features are read from CPUID.
  unsigned leaf_7[2][4]{};
  for (unsigned sub : {0, 1}) __get_cpuid_count(7, sub, leaf_7[sub], leaf_7[sub] + 1, leaf_7[sub] + 2, leaf_7[sub] + 3);
  [[maybe_unused]] const bool avx512_vnni = leaf_7[0][2] >> 11 & 1, avx_vnni = leaf_7[1][0] >> 4 & 1,
                              avx512_bf16 = leaf_7[1][0] >> 5 & 1;
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");

  isas.push_back({"avx2", &kAvx2Kernels, &kAvx2Tiles, {&kAvx2Int8, &kAvx2Int16, &kAvx2Bf16}, nullptr, avx2, true});
#ifdef SYMNET_AVX_VNNI
  isas.push_back(extended(isas.back(), "avx-vnni", "int8", avx_vnni, {&kAvxVnniInt8, &kAvxVnniInt16, &kAvx2Bf16}));
#endif
  isas.push_back(
      {"avx512", &kAvx512Kernels, &kAvx512Tiles, {&kAvx512Int8, &kAvx512Int16, &kAvx512Bf16}, nullptr, avx512, true});
#ifdef SYMNET_AVX512_VNNI
  isas.push_back(
      extended(isas.back(), "avx512-vnni", "int8", avx512_vnni, {&kAvx512VnniInt8, &kAvx512VnniInt16, &kAvx512Bf16}));
#ifdef SYMNET_AVX512_BF16
  isas.push_back(extended(isas.back(), "avx512-bf16", "bf16", avx512_bf16,
                          {&kAvx512VnniInt8, &kAvx512VnniInt16, &kAvx512NativeBf16}));
#endif
#endif
#endif

#ifdef SYMNET_ARM_DOT
#ifdef __linux__
  [[maybe_unused]] const bool dot = getauxval(AT_HWCAP) >> 20 & 1, bf16 = getauxval(AT_HWCAP2) >> 14 & 1;
#elif defined(__ARM_FEATURE_DOTPROD)
  [[maybe_unused]] const bool dot = true, bf16 = false;
#else
  [[maybe_unused]] const bool dot = false, bf16 = false;
#endif
  isas.push_back(extended(isas.back(), "arm-dot", "int8", dot, {&kArmDotInt8, &kPortableInt16, &kPortableBf16}));
#ifdef SYMNET_ARM_BF16
  isas.push_back(extended(isas.back(), "arm-bf16", "bf16", bf16, {&kArmDotInt8, &kPortableInt16, &kArmNativeBf16}));
#endif
#endif
  return isas;
}

}  // namespace

IsaList compiled_isas() {
  static const std::vector<Isa> isas = [] {
    const std::vector<Isa> slowest_first = list_isas();
    return std::vector<Isa>(slowest_first.rbegin(), slowest_first.rend());
  }();
  return {isas.data(), isas.data() + isas.size()};
}

const Isa& find_isa(const char* name) {
  std::string usable;
  for (const Isa& isa : compiled_isas()) {
    if (!isa.supported) continue;
    if (std::string(name) == isa.name) {
      if (isa.automatic) return isa;
      throw std::invalid_argument("the instruction set '" + std::string(name) + "' gave wrong sums in its self-check");
    }
    if (isa.automatic) usable += (usable.empty() ? "" : ", ") + std::string(isa.name);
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
