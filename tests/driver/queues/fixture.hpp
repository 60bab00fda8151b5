#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "driver/queues/rig.hpp"

namespace manaq::test {

using Ids = std::vector<std::uint64_t>;
using Outcome = std::pair<std::uint64_t, ibv_wc_status>;
using Outcomes = std::vector<Outcome>;

inline constexpr ibv_sge kBuffer{.addr = 0x1000, .length = 64, .lkey = 7};
inline constexpr Destination kPeer{.vector = AddressVector{0x4000}, .qpn = 9, .qkey = 0x11};
inline constexpr QpShape kUd{.transport = queues::Transport::ud};

inline SendRequest request(std::uint64_t id, ibv_wr_opcode opcode = IBV_WR_SEND,
                           unsigned flags = IBV_SEND_SIGNALED) {
  return {.wr_id = id, .sges = {&kBuffer, 1}, .opcode = opcode, .flags = flags, .to = kPeer};
}

inline SendRequest with_sges(SendRequest request, std::span<const ibv_sge> sges) {
  request.sges = sges;
  return request;
}

inline Ids ids_from(std::uint64_t first, std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Outcomes all(const Ids& ids, ibv_wc_status status) {
  Outcomes outcomes;
  for (const std::uint64_t id : ids) outcomes.emplace_back(id, status);
  return outcomes;
}

// A QP in RTS whose first PSN is 0, on one CQ.
struct Rig {
  explicit Rig(const QpShape& shape = {}, std::uint32_t cq_entries = 64)
      : cq(page(), 5, cq_entries), qp(page(), shape, cq, cq) {
    qp.bring_up();
    doorbells.rung.clear();
  }

  bus::DoorbellPage page() { return bus::DoorbellPage(doorbells); }

  Posted send(const std::vector<SendRequest>& requests) { return qp.driver.post_send(requests); }

  Posted send_all(const Ids& ids, ibv_wr_opcode opcode = IBV_WR_SEND,
                  unsigned flags = IBV_SEND_SIGNALED) {
    std::vector<SendRequest> requests;
    for (const std::uint64_t id : ids) requests.push_back(request(id, opcode, flags));
    return send(requests);
  }

  Posted receive_all(const Ids& ids, std::span<const ibv_sge> sges = {&kBuffer, 1}) {
    std::vector<RecvRequest> requests;
    for (const std::uint64_t id : ids) requests.push_back({id, sges});
    return qp.driver.post_recv(requests);
  }

  void acknowledge(std::uint32_t psn) { cq.append(qp.acknowledged(Psn(psn))); }

  std::vector<ibv_wc> poll(std::size_t most = 32) {
    std::vector<ibv_wc> completions(most);
    completions.resize(cq.driver.poll(completions));
    return completions;
  }

  // Polls until the CQ is empty.
  Outcomes drain(std::size_t most = 32) {
    Outcomes outcomes;
    for (auto got = poll(most); !got.empty(); got = poll(most)) {
      for (const ibv_wc& completion : got)
        outcomes.emplace_back(completion.wr_id, completion.status);
    }
    return outcomes;
  }

  // The doorbells since the last call.
  std::vector<Doorbell> rung() { return std::exchange(doorbells.rung, {}); }

  std::vector<Doorbell> rung(std::uint32_t offset) {
    std::vector<Doorbell> some = rung();
    std::erase_if(some, [&](const Doorbell& doorbell) { return doorbell.offset != offset; });
    return some;
  }

  RecordingPage doorbells;
  MemoryCq cq;
  MemoryQp qp;
};

}  // namespace manaq::test
