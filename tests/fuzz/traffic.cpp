#include "fuzz/traffic.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <tuple>

#include "driver/queues/queue_pair.hpp"
#include "fuzz/target.hpp"

namespace manaq::fuzz {
namespace {

constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::uint32_t kQkey = 0x1234;
constexpr unsigned kTurnsToFlush = 10'000;
// By then only the wait for an error CQE that was damaged is left.
constexpr unsigned kTurnsBeforeWait = 64;

bool is_zero(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, GuardedRegion::kBytes> kZeros{};
  return std::memcmp(bytes.data(), kZeros.data(), bytes.size()) == 0;
}

QueuePairOptions choose_options(Input& input, const Limits& limits) {
  const auto want = [&](bool offered, unsigned one_in) {
    return input.one_in(one_in) && offered ? Want::required : Want::no;
  };
  QueuePairOptions options{.max_send_wr = 16,
                           .max_recv_wr = 16,
                           .max_send_sge = 3,
                           .max_recv_sge = std::min(3U, limits.max_recv_sge),
                           .max_inline_data = std::min(32U, limits.max_inline_data)};
  if (input.one_in(8)) {
    options.type = IBV_QPT_UD;
    return options;
  }
  options.out_of_order = want(limits.out_of_order, 2);
  options.memory_queue = want(limits.memory_queue, 2);
  options.fixed_wqes = want(limits.fixed_wqes, 4);
  return options;
}

}  // namespace

GuardedRegion::GuardedRegion(const ProtectionDomain& domain, unsigned access, bool guarded)
    : region_(domain, pages_.bytes().subspan(kStart, kBytes), access) {
  if ((access & IBV_ACCESS_LOCAL_WRITE) != 0) std::memset(region_.bytes().data(), 0x5A, kBytes);
  if (!guarded) return;
  for ([[maybe_unused]] const auto guard : guards())
    ASAN_POISON_MEMORY_REGION(guard.data(), guard.size());
}

GuardedRegion::~GuardedRegion() {
  ASAN_UNPOISON_MEMORY_REGION(pages_.bytes().data(), pages_.bytes().size());
}

std::array<std::span<std::byte>, 2> GuardedRegion::guards() const noexcept {
  return {pages_.bytes().first(kStart), pages_.bytes().subspan(kStart + kBytes)};
}

bool GuardedRegion::guards_are_intact() const {
  ASAN_UNPOISON_MEMORY_REGION(pages_.bytes().data(), pages_.bytes().size());
  return std::ranges::all_of(guards(), is_zero);
}

bool GuardedRegion::is_untouched() const { return guards_are_intact() && is_zero(region_.bytes()); }

Traffic::Party::Party(const Site& site, const QueuePairOptions& options, bool guarded)
    : cq(site.context, 64),
      qp(site.domain, cq, cq, options),
      open(site.domain,
           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
               (site.device.limits().atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
               (site.device.limits().max_mw != 0 ? IBV_ACCESS_MW_BIND : 0),
           guarded),
      read_only(site.domain, IBV_ACCESS_REMOTE_READ, guarded) {
  if (options.memory_queue == Want::no) return;
  window.emplace(site.domain);
  fast.emplace(site.domain, 4);
}

// A command or a fast registration may rightly name any byte of the mapped pages.
Traffic::Traffic(Input& input, const Site& one, const Site& other, Exposure exposure)
    : input_(input),
      exposure_(exposure),
      options_(choose_options(input, one.device.limits())),
      fast_regions_(input.one_in(2)),
      guarded_(exposure == Exposure::nothing || (exposure == Exposure::queues && !fast_regions_)),
      one_(one, options_, guarded_),
      other_(other, options_, guarded_) {
  connect(one, other);
  for (Party* party : {&one_, &other_}) post_receives(*party);
}

void Traffic::connect(const Site& one, const Site& other) {
  const std::uint32_t family = input_.below(2);
  const ConnectOptions options{.psn = input_.one_in(2) ? 0xFF'FFFAU : 0,
                               .path_mtu = input_.one_in(4) ? IBV_MTU_1024 : IBV_MTU_256,
                               .max_rd_atomic = input_.pick(std::array<std::uint8_t, 3>{16, 2, 1}),
                               .timeout = 8,
                               .retry_cnt = input_.pick(std::array<std::uint8_t, 2>{7, 1}),
                               .rnr_retry = input_.pick(std::array<std::uint8_t, 2>{7, 1})};
  const auto join = [&](Party& party, const Site& here, const Party& peer, const Site& there) {
    const IpAddress& address = there.device.addresses().at(family);
    if (options_.type == IBV_QPT_RC)
      return party.qp.connect({address, peer.qp.number(), options.psn}, options);
    party.qp.activate(kQkey);
    party.to_peer.emplace(here.device, address);
  };
  join(one_, one, other_, other);
  join(other_, other, one_, one);
}

std::vector<ibv_sge> Traffic::choose_sges(const Party& party, std::uint32_t most) {
  constexpr std::array<std::uint32_t, 8> kLengths{1900, 8, 0, 1, 255, 256, 257, 1024};
  std::vector<ibv_sge> sges(input_.one_in(4) ? input_.below(most + 1) : 1);
  for (ibv_sge& sge : sges) {
    const std::uint32_t length = input_.pick(kLengths);
    sge = party.open.region().sge(input_.one_in(2) ? GuardedRegion::kBytes - length : 0, length);
  }
  return sges;
}

RemoteMemory Traffic::choose_remote(const Party& peer) {
  const std::size_t offset = input_.one_in(4) ? GuardedRegion::kBytes - 1904 : 0;
  if (input_.one_in(16)) return peer.read_only.region().remote(offset);
  if (!peer.window || !input_.one_in(4)) return peer.open.region().remote(offset);
  return fast_regions_ ? peer.fast->remote() : peer.window->remote();
}

SendRequest Traffic::choose_key_change(Party& party, const ibv_sge& range) {
  if (input_.one_in(3))
    return fast_regions_ ? party.fast->invalidation() : party.window->invalidation();
  if (!fast_regions_) return party.window->binding(range, kRemoteAccess);
  return party.fast->registration(party.open.region(), {&range, 1},
                                  IBV_ACCESS_LOCAL_WRITE | kRemoteAccess);
}

void Traffic::post_receives(Party& party) {
  for (std::uint32_t count = 4 - input_.below(4); count != 0; --count) {
    const std::vector<ibv_sge> sges = choose_sges(party, options_.max_recv_sge);
    std::uint32_t room = 0;
    for (const ibv_sge& sge : sges) room += sge.length;
    if (party.qp.post_recv({.wr_id = party.requests.size(), .sges = sges}))
      party.requests.push_back({.must_complete = true, .room = room});
  }
}

void Traffic::post_send(Party& party, const Party& peer) {
  constexpr std::array kOpcodes{
      IBV_WR_RDMA_WRITE,         IBV_WR_RDMA_READ,           IBV_WR_SEND,
      IBV_WR_SEND_WITH_IMM,      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD,
      IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_SEND_WITH_INV};
  std::vector<ibv_sge> sges = choose_sges(party, options_.max_send_sge);
  SendRequest request{.opcode = input_.pick(kOpcodes), .remote = choose_remote(peer)};
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
    sges = {party.open.region().sge(0, 8)};
  request.sges = sges;
  if (party.to_peer) request.to = party.to_peer->to(peer.qp.number(), kQkey);
  const ibv_sge range = party.open.region().sge(GuardedRegion::kBytes - 4000, 4000);
  if (party.window && input_.one_in(4)) request = choose_key_change(party, range);

  request.wr_id = party.requests.size();
  request.flags = input_.one_in(4) ? input_.below(16) : unsigned{IBV_SEND_SIGNALED};
  if (party.qp.post_send(request))
    party.requests.push_back(
        {.must_complete = (request.flags & IBV_SEND_SIGNALED) != 0, .room = {}});
}

void Traffic::poll(Party& party, std::size_t most) const {
  std::array<ibv_wc, 8> batch{};
  const std::size_t count = party.cq.poll(std::span(batch).first(most));
  ensure(count <= most, "a poll keeps within its span");
  for (const ibv_wc& completion : std::span(batch).first(count)) {
    ensure(completion.wr_id < party.requests.size(), "only what was posted completes");
    Request& request = party.requests[completion.wr_id];
    ensure(!std::exchange(request.completed, true), "no request completes twice");
    if (completion.status != IBV_WC_SUCCESS) continue;
    ensure(request.room.has_value() == ((completion.opcode & IBV_WC_RECV) != 0),
           "a request completes as what it was");
    if (completion.opcode == IBV_WC_RECV && exposure_ == Exposure::nothing)
      ensure(completion.byte_len <= request.room, "a message fits its receive");
  }
}

void Traffic::act() {
  const bool swapped = input_.one_in(2);
  Party& party = swapped ? other_ : one_;
  const std::uint32_t action = input_.below(8);
  if (action < 4) return post_send(party, swapped ? one_ : other_);
  if (action < 6) return post_receives(party);
  poll(party, 8 - input_.below(8));
  if (action == 7) party.cq.arm();
}

void Traffic::finish(const std::function<void()>& turn) {
  const auto is_settled = [](const Request& one) { return one.completed || !one.must_complete; };
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  for (Party* party : {&one_, &other_}) {
    poll(*party, 8);
    party->qp.modify(failed, IBV_QP_STATE);
    for (unsigned turns = 0; !std::ranges::all_of(party->requests, is_settled); ++turns) {
      ensure(turns < kTurnsToFlush, "every request of a failed queue pair completes");
      if (turns < 8) turn();
      if (turns == kTurnsBeforeWait)
        std::this_thread::sleep_for(queues::QueuePair::kWaitForErrorCqe);
      poll(*party, 8);
    }
    poll(*party, 8);
  }
  for (const Party* party : {&one_, &other_}) {
    ensure(!guarded_ || party->open.guards_are_intact(), "nothing is written outside a region");
    ensure(!guarded_ || party->read_only.is_untouched(), "a read-only region is not written");
  }
}

}  // namespace manaq::fuzz
