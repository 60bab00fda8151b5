#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "support/rig.hpp"

namespace manaq::test {

using Statuses = std::vector<ibv_wc_status>;
inline constexpr ibv_wc_status kGood = IBV_WC_SUCCESS;
inline constexpr ibv_wc_status kFlush = IBV_WC_WR_FLUSH_ERR;

// Opening devices is slow.
inline Rig& common_rig() {
  static Rig rig;
  return rig;
}

// A connection with all the features that are asked for, at both ends.
struct Pair {
  explicit Pair(const QueuePairOptions& options) : a(rig.a, options), b(rig.b, options) {
    connect(a, b, {.psn = 0xFF'FFFE, .path_mtu = IBV_MTU_256});
    for (std::size_t i = 0; i < a.memory.bytes().size(); ++i)
      a.memory.bytes()[i] = std::byte(i % 251 + 1);
  }

  // Posts them as one batch, all signalled, and returns how they end.
  Statuses run(End& end, std::vector<SendRequest> requests) {
    for (std::size_t i = 0; i < requests.size(); ++i) {
      requests[i].wr_id = i;
      requests[i].flags |= IBV_SEND_SIGNALED;
    }
    EXPECT_TRUE(end.qp.post_send(requests));
    rig.settle();
    done = end.completions();
    Statuses statuses;
    for (const ibv_wc& completion : done) {
      EXPECT_EQ(completion.wr_id, statuses.size());
      statuses.push_back(completion.status);
    }
    return statuses;
  }

  // Of a WRITE from the start of a's memory.
  ibv_wc_status write(RemoteMemory to, std::uint32_t length = 16) {
    const std::array sges{a.memory.sge(0, length)};
    return run(a, {{.sges = sges, .opcode = IBV_WR_RDMA_WRITE, .remote = to}}).at(0);
  }

  Rig& rig = common_rig();
  End a;
  End b;
  std::vector<ibv_wc> done;
};

inline bool same(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::ranges::equal(one, other);
}

// Each way that a queue pair can write its WQEs and send its packets.
inline const std::vector<QueuePairOptions> kFormats{
    {.max_send_sge = 2, .max_inline_data = 464},
    {.max_send_sge = 2, .max_inline_data = 464, .fixed_wqes = Want::required},
    {.max_send_sge = 2, .max_inline_data = 464, .out_of_order = Want::required},
};

}  // namespace manaq::test
