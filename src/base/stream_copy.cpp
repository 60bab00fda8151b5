#include "base/stream_copy.hpp"

#ifdef __x86_64__
#include <rte_cpuflags.h>

#include "base/sanitizers.hpp"

namespace manaq {

const bool kUsesStringMoves = start_asan == nullptr && start_tsan == nullptr &&
                              rte_cpu_get_flag_enabled(RTE_CPUFLAG_ERMS) == 1;

}  // namespace manaq
#endif
