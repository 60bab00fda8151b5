#include "base/stream_copy.hpp"

#ifdef __x86_64__
#include <cpuid.h>

#include "base/sanitizers.hpp"

namespace manaq {

const bool kUsesStringMoves = [] {
  constexpr unsigned kErms = 1U << 9;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return start_asan == nullptr && start_tsan == nullptr &&
         __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & kErms) != 0;
}();

}  // namespace manaq
#endif
