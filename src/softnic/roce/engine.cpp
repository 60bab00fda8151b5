#include "softnic/roce/engine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "hw/doorbell.hpp"
#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {
namespace {

// The timers and the host's frames are not looked at in every poll: reading the clock alone costs
// as much as an idle one.
constexpr std::uint32_t kPollsPerChore = 8;
// Timers are looked at this often, and less often when there are many.
constexpr Time kScanInterval = std::chrono::microseconds(8);
constexpr Time kScanIntervalPerQp = std::chrono::nanoseconds(250);

constexpr unsigned kBurstsPerTurn = 2;
constexpr unsigned kVisitsPerTurn = kBurstsPerTurn * kBurst;

std::span<const std::byte> bytes_in(const rte_mbuf& frame) noexcept {
  return {rte_pktmbuf_mtod(&frame, const std::byte*), frame.data_len};
}

}  // namespace

Engine::Engine(Adapter& adapter, std::uint32_t index)
    : adapter_(adapter), egress_(adapter, *this, tally_, index) {}

void Engine::poll() noexcept {
  receive_from_port();
  if (!inbox_.empty()) {
    std::array<rte_mbuf*, kBurst> frames;  // NOLINT(*-member-init): take() fills it
    receive(std::span(frames).first(inbox_.take(frames)));
  }
  if (++polls_ % kPollsPerChore == 0) {
    if (!adapter_.from_host.empty()) egress_.relay(adapter_.from_host);
    run_timers();
  }
  if (first_ready_ != nullptr || !egress_.idle()) transmit();
}

Activity Engine::poll_round() noexcept {
  const auto packets = [this] {
    return tally_.counters()[raw(Counter::rx_packets)] +
           tally_.counters()[raw(Counter::tx_packets)] + host_frames_;
  };
  const std::uint64_t before = packets();
  for (std::uint32_t i = 0; i < kPollsPerChore; ++i) poll();
  if (packets() != before) return Activity::busy;
  const bool waiting = first_ready_ != nullptr || !watched_.empty() || !egress_.idle() ||
                       !adapter_.from_host.empty();
  return waiting ? Activity::waiting : Activity::idle;
}

void Engine::receive_from_port() noexcept {
  const PortClaim claim(adapter_);
  if (!claim) return;
  std::array<rte_mbuf*, kBurst> burst;  // NOLINT(*-member-init): receive() fills it
  std::span<rte_mbuf*> frames = std::span(burst).first(adapter_.port.receive(burst));
  if (frames.empty()) return;
  if (adapter_.capture) [[unlikely]]
    adapter_.capture->record(frames, Capture::Direction::in);
  if (!claim.shared()) return receive(frames);

  // Even our own go by the inbox, behind those that another engine has put there.
  while (!(frames = frames.subspan(forward(frames))).empty()) {
    tally_.add(Drop::congested);
    rte_pktmbuf_free(frames.front());
    frames = frames.subspan(1);
  }
}

// What is for nobody is ours to count.
Engine& Engine::addressee_of(const rte_mbuf& frame) noexcept {
  const std::optional<IpVersion> version = roce_version(bytes_in(frame));
  if (!version) return *this;
  const std::uint32_t number = swap32(bth_of(bytes_in(frame), *version).destination) & Psn::kMax;
  Engine* owner = adapter_.qps.owner(number / hw::kIdsPerQp);
  return owner != nullptr ? *owner : *this;
}

std::size_t Engine::forward(std::span<rte_mbuf* const> frames) noexcept {
  std::size_t done = 0;
  while (done < frames.size()) {
    Engine& addressee = addressee_of(*frames[done]);
    std::size_t run = 1;
    while (done + run < frames.size() && &addressee_of(*frames[done + run]) == &addressee) ++run;
    const std::size_t fitted = addressee.inbox_.put(frames.subspan(done, run));
    done += fitted;
    if (fitted < run) break;
  }
  return done;
}

void Engine::receive(std::span<rte_mbuf*> frames) noexcept {
  for (rte_mbuf* frame : frames) {
    const std::optional<IpVersion> version = roce_version(bytes_in(*frame));
    if (!version) [[unlikely]] {
      give_to_host(bytes_in(*frame));
    } else if (const std::optional<Drop> reason = receive(bytes_in(*frame), *version))
        [[unlikely]] {
      tally_.add(*reason);
    } else {
      tally_.add(Counter::rx_packets);
      tally_.add(Counter::rx_bytes, frame->data_len);
    }
    rte_pktmbuf_free_seg(frame);
  }
}

void Engine::give_to_host(std::span<const std::byte> frame) noexcept {
  HostFrames* host = adapter_.to_host.load(std::memory_order_acquire);
  ++host_frames_;
  if (host == nullptr || !host->deliver(frame)) tally_.add(Drop::not_roce);
}

inline std::optional<Drop> Engine::receive(std::span<const std::byte> frame,
                                           IpVersion version) noexcept {
  if (std::memcmp(frame.data(), &adapter_.mac, sizeof adapter_.mac) != 0) return Drop::wrong_mac;
  Packet packet;  // NOLINT(*-member-init): parse() fills it
  if (const auto reason = version == IpVersion::v4 ? parse<IpVersion::v4>(frame, packet)
                                                   : parse<IpVersion::v6>(frame, packet)) {
    return reason;
  }
  if (!adapter_.gids.is_destination_of(packet)) return Drop::wrong_ip;
  QueuePair* qp = adapter_.qps.find(packet.qp_number / hw::kIdsPerQp, *this);
  if (qp == nullptr || qp->number() != packet.qp_number) return Drop::unknown_qp;
  return qp->receive(packet);
}

void Engine::ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
  if (!ring_queue(page, offset, value)) [[unlikely]]
    tally_.add(Drop::bad_doorbell);
  if (offset == hw::kSqDoorbell) transmit();
}

inline bool Engine::ring_queue(hw::DoorbellPageId page, std::uint32_t offset,
                               std::uint64_t value) noexcept {
  const auto id = static_cast<std::uint32_t>(hw::doorbell::Queue::of(value));
  if (offset == hw::kCqDoorbell) {
    CompletionQueue* cq = adapter_.cqs.find(id, *this);
    if (cq == nullptr || cq->page() != page) return false;
    cq->ring(value);
    return true;
  }
  if (offset == hw::kCqModerationDoorbell) return true;
  const std::uint32_t group = (offset == hw::kSqDoorbell ? id - kSendIdOffset : id) / hw::kIdsPerQp;
  QueuePair* qp = adapter_.qps.find(group, *this);
  return qp != nullptr && qp->page() == page && qp->ring(offset, value);
}

void Engine::transmit() noexcept {
  unsigned bursts = kBurstsPerTurn;
  for (unsigned visits = kVisitsPerTurn; first_ready_ != nullptr && visits != 0; --visits) {
    QueuePair& qp = *first_ready_;
    first_ready_ = qp.links.next_ready;
    if (first_ready_ == nullptr) ready_end_ = &first_ready_;
    qp.links.ready = false;
    if (qp.transmit()) continue;

    // It ran out of room. It goes to the back, so that the others get their turn.
    schedule(qp);
    if (--bursts == 0) break;
    egress_.flush();
  }
  egress_.flush();
}

void Engine::run_timers() noexcept {
  if (watched_.empty() && egress_.idle()) return;
  const Time now = adapter_.clock.now();
  if (now < next_timer_scan_) return;
  next_timer_scan_ = now + kScanInterval + kScanIntervalPerQp * watched_.size();
  egress_.expire(now);
  std::erase_if(watched_, [&](QueuePair* qp) {
    qp->links.watched = qp->tick(now);
    return !qp->links.watched;
  });
}

void Engine::make_room() { watched_.reserve(std::bit_ceil(qps_ + 1)); }

void Engine::attach(QueuePair& qp) noexcept {
  ++qps_;
  adapter_.qps.add(qp.number() / hw::kIdsPerQp, *this, qp);
}

void Engine::detach(QueuePair& qp) noexcept {
  --qps_;
  adapter_.qps.remove(qp.number() / hw::kIdsPerQp);
  if (qp.links.watched) std::erase(watched_, &qp);
  if (!qp.links.ready) return;
  QueuePair** link = &first_ready_;
  while (*link != &qp) link = &(*link)->links.next_ready;
  *link = qp.links.next_ready;
  if (*link == nullptr) ready_end_ = link;
}

void Engine::schedule(QueuePair& qp) noexcept {
  if (std::exchange(qp.links.ready, true)) return;
  qp.links.next_ready = nullptr;
  *std::exchange(ready_end_, &qp.links.next_ready) = &qp;
}

void Engine::watch(QueuePair& qp) noexcept {
  if (!std::exchange(qp.links.watched, true)) watched_.push_back(&qp);
}

}  // namespace manaq::softnic
