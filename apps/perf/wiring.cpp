#include "perf/wiring.hpp"

#include <fmt/core.h>

#include "manaq/error.hpp"

namespace manaq::perf {

void fail_post(const QueuePair& qp, PostStatus status) {
  throw Error(std::errc::io_error, {.action = fmt::format("post to QP {:#x}", qp.number()),
                                    .cause = std::string(describe(status))});
}

}  // namespace manaq::perf
