#include "perf/rig.hpp"

#include <fmt/core.h>

#include <bit>
#include <random>
#include <tuple>

#include "manaq/error.hpp"

namespace manaq::perf {
namespace {

constexpr unsigned kAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

ibv_mtu mtu_code(std::uint32_t bytes) noexcept {
  return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

}  // namespace

Rig::Rig(const Link& link, const Plan& plan, Control& control)
    : link_(link),
      plan_(plan),
      memory_(MemoryRegion::allocate(
          link.domain, plan.memory_bytes,
          kAccess | (plan.operation == Operation::atomic ? IBV_ACCESS_REMOTE_ATOMIC : 0))),
      queues_(link, plan.cq_entries) {
  Offer mine = make_offer();
  const auto want = [](bool asked) { return asked ? Want::required : Want::no; };
  const auto add_qp = [&](std::uint32_t send_depth, std::uint32_t receive_depth) {
    queues_.add({.type = plan.datagrams() ? IBV_QPT_UD : IBV_QPT_RC,
                 .max_send_wr = send_depth,
                 .max_recv_wr = receive_depth,
                 .memory_queue = want(plan.features.memory_queue),
                 .fixed_wqes = want(plan.features.fixed_wqes),
                 .out_of_order = want(plan.features.out_of_order)},
                mine.qkey);
  };
  const std::uint32_t sends = plan.send_depth + 2 * plan.fast_regions;
  for (std::uint32_t i = 0; i < plan.qps; ++i) add_qp(sends, plan.receive_depth);
  if (plan.datagrams()) add_qp(kPacerDepth, kPacerDepth);

  mine.qpns = queues_.numbers();
  connect(mine, control.exchange(mine));
}

// Fresh numbers each time, so that nothing left over from another size or run is taken for this.
Offer Rig::make_offer() const {
  std::random_device random;
  return {.qpns = {},
          .psn = random() & 0xffffff,
          .qkey = random() >> 1,
          .memory = memory_.remote().address,
          .rkey = memory_.rkey(),
          .salt = random()};
}

void Rig::connect(const Offer& mine, const Offer& theirs) {
  if (theirs.qpns.size() != queues_.size()) {
    throw Error(std::errc::protocol_error,
                {.action = "understand the peer",
                 .cause = fmt::format("it offers {} queue pairs where {} were agreed",
                                      theirs.qpns.size(), queues_.size())});
  }
  verifier_ = Verifier(theirs.salt);
  if (plan_.datagrams()) peer_handle_.emplace(link_.device, link_.peer);
  lanes_.reserve(plan_.qps);

  for (std::uint32_t i = 0; i < queues_.size(); ++i) {
    Route route{.memory = {.address = theirs.memory, .rkey = theirs.rkey}, .destination = {}};
    if (peer_handle_) {
      route.destination = peer_handle_->to(theirs.qpns[i], theirs.qkey);
    } else {
      queues_.connect(i, {.address = link_.peer, .qpn = theirs.qpns[i], .psn = theirs.psn},
                      {.psn = mine.psn,
                       .path_mtu = mtu_code(plan_.mtu),
                       .max_rd_atomic = plan_.reads,
                       .timeout = link_.ack_timeout});
    }
    if (i < plan_.qps) {
      const Wiring wiring{plan_, memory_, queues_, verifier_, i};
      lanes_.push_back({Sender(wiring, route, mine.salt), Receiver(wiring)});
    } else {
      pacer_.emplace(queues_, i, route.destination, memory_.sge(plan_.scratch, kGrhBytes));
    }
  }
  std::ignore = queues_.poll();  // a worker posts the receives in its turn
}

void Rig::begin(std::uint64_t first) {
  for (Lane& lane : lanes_) {
    lane.sender.skip_to(first);
    lane.receiver.skip_to(first);
    lane.completed = 0;
  }
  received_ = 0;
  duplicates_ = 0;
  earlier_doorbells_ = doorbells();
}

Tally Rig::tally() {
  Tally tally;
  for (const Lane& lane : lanes_) tally.completed.push_back(lane.completed);
  tally.received = received_;
  tally.duplicates = duplicates_;
  tally.errors = verifier_.errors();  // a wrong message counts in the warm-up too
  tally.first_error = verifier_.first_error();
  tally.doorbells = doorbells() - earlier_doorbells_;
  return tally;
}

std::uint64_t Rig::doorbells() noexcept {
  std::uint64_t sum = 0;
  for (Queues::Index qp = 0; qp < plan_.qps; ++qp) sum += queues_.doorbells(qp);
  return sum;
}

void Rig::fail(Watch& watch, const ibv_wc& completion) const {
  watch.attend();  // a peer that has failed or gone is the better explanation
  throw Error(std::errc::io_error,
              {.action = fmt::format("complete a request on QP {:#x} to peer {}", completion.qp_num,
                                     link_.peer.to_string()),
               .cause = describe(completion)});
}

}  // namespace manaq::perf
