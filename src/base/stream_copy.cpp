#include "base/stream_copy.hpp"

#ifdef __x86_64__
#include <sys/platform/x86.h>

#include "base/sanitizers.hpp"

namespace manaq {

const bool kUsesStringMoves =
    start_asan == nullptr && start_tsan == nullptr && CPU_FEATURE_ACTIVE(ERMS);

}  // namespace manaq
#endif
