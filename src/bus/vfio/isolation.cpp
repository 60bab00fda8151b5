#include "bus/vfio/isolation.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstring>

namespace manaq::bus::vfio {

CpuidLeaf own_cpuid([[maybe_unused]] std::uint32_t leaf) noexcept {
  CpuidLeaf words{};
#ifdef __x86_64__
  __cpuid_count(leaf, 0, words[0], words[1], words[2], words[3]);
#endif
  return words;
}

bool is_confidential_vm(const Cpuid& cpuid) {
  constexpr std::uint32_t kVendor = 0x4000'0000;
  constexpr std::uint32_t kFeatures = 0x4000'0003;
  constexpr std::uint32_t kIsolation = 0x4000'000C;
  constexpr std::uint32_t kHasIsolation = 1U << 22;
  constexpr std::uint32_t kIsolationType = 0xF;
  const CpuidLeaf vendor = cpuid(kVendor);
  return std::memcmp(&vendor[1], "Microsoft Hv", 3 * sizeof vendor[1]) == 0 &&
         vendor[0] >= kIsolation && (cpuid(kFeatures)[1] & kHasIsolation) != 0 &&
         (cpuid(kIsolation)[1] & kIsolationType) != 0;
}

}  // namespace manaq::bus::vfio
