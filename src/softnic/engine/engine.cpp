#include "softnic/engine/engine.hpp"

#include <chrono>
#include <cstring>
#include <tuple>

#include "base/addresses.hpp"
#include "hw/doorbell.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kPollsPerRound = 8;

// What is read of a ring before its writer gets the room back.
constexpr std::size_t kBytesPerBurst = 64 << 10;
// Enough for a ring, or for what other engines have passed on.
constexpr unsigned kMostBurstsWaiting = ring::kLargeBytes / ring::kLine / kBurst + 1;

constexpr Time kLongPause = std::chrono::microseconds(200);

constexpr unsigned kBurstsPerTurn = 2;
constexpr unsigned kVisitsPerTurn = kBurstsPerTurn * kBurst;

}  // namespace

Engine::Engine(Adapter& adapter, PortQueue& port)
    : adapter_(adapter),
      port_(port),
      reads_link_(adapter.port.link().uses_host_sockets()),
      longest_frame_(frame_bytes(adapter.port.mtu())),
      scheduler_(adapter, port) {
  if (adapter.line_rate.mbit_s != 0)
    limiter_ = std::make_unique<RateLimiter>(adapter.line_rate, longest_frame_);
}

[[gnu::flatten]] void Engine::poll() noexcept {
  scheduler_.forget_time();
  port_.poll_rings([this](RxRing& ring) { receive_from(ring); });
  if (reads_link_) std::ignore = receive_from_link(true);
  if (limiter_ != nullptr) [[unlikely]]
    receive_at_limited_rate();
  // Reading the clock takes as long as a look at the rings. A thread that polls too seldom for this
  // has its engine taken by the adapter's.
  if ((reads_link_ || ++polls_ % kPollsPerRound == 0) && scheduler_.has_timers() &&
      scheduler_.timers_overdue() >= Time{})
    run_timers();
  if (scheduler_.has_frames_to_send()) transmit();
}

// After a pause of this thread's, answers may wait in rings that a poll has not come to.
[[gnu::noinline]] void Engine::run_timers() noexcept {
  if (scheduler_.timers_overdue() > kLongPause && scheduler_.has_work_under_way()) {
    receive_all();
    scheduler_.forget_time();
  }
  scheduler_.scan_timers();
}

[[gnu::cold]] Activity Engine::poll_round() noexcept {
  const auto packets = [this] {
    return count_of(Counter::rx_packets) + count_of(Counter::tx_packets) + host_frames_;
  };
  const std::uint64_t before = packets();
  for (std::uint32_t i = 0; i < kPollsPerRound; ++i) poll();
  if (packets() != before) {
    port_.stay_awake();
    owner_sleeps_ = false;  // it has not come, or is woken by a CQE and arms again
    return Activity::busy;
  }
  const bool waiting = scheduler_.has_work_under_way() || scheduler_.has_timers() ||
                       (limiter_ != nullptr && limiter_->holds_frames());
  return waiting ? Activity::waiting : Activity::idle;
}

[[gnu::cold]] void Engine::receive_all() noexcept {
  scheduler_.forget_time();
  for (RxRing& ring : port_.all_rings()) {
    // All that it holds now, however fast it is filled again.
    for (const std::uint32_t lap = ring.reader.laps();
         ring.reader.is_ready() && ring.reader.laps() - lap < 2;)
      receive_from(ring);
  }
  for (unsigned left = kMostBurstsWaiting; left != 0 && receive_from_link(false);) --left;
}

[[gnu::cold]] void Engine::drain() noexcept {
  receive_all();
  scheduler_.unpark();
  scheduler_.scan_timers();
  for (unsigned left = kMostBurstsWaiting; left != 0 && scheduler_.has_frames_to_send(); --left)
    transmit();
}

[[gnu::cold]] void Engine::hurry() noexcept {
  if (limiter_ == nullptr) return;
  while (const std::optional<RxFrame> frame = limiter_->take(Time::max()))
    take_from_outside(*frame);
  drain();
}

[[gnu::cold]] void Engine::discard_all() noexcept {
  RingReader::Headers headers{};
  RxFrame frame{};
  for (RxRing& ring : port_.all_rings()) {
    for (const std::uint32_t lap = ring.reader.laps();
         ring.reader.laps() - lap < 2 && ring.reader.peek(headers, frame); ring.reader.pop(frame))
      scheduler_.stats().add(Drop::port);
    ring.reader.release();
  }
  scheduler_.stats().add(Drop::port, port_.link().receive(true).size());
}

[[gnu::cold]] void Engine::deliver(std::span<const std::byte> frame) noexcept { admit({frame}); }

bool Engine::let_owner_sleep() noexcept {
  if (!port_.can_wake_owner() || limiter_ != nullptr) return false;
  owner_sleeps_ = true;
  const bool is_quiet = port_.sleep(Sleeper::owner) && port_.link().sleep(Sleeper::owner);
  if (!is_quiet && !port_.wake_owner()) return false;
  // A queue pair that has had its answer is watched until its next tick.
  if (scheduler_.has_work_under_way()) {
    scheduler_.forget_time();
    scheduler_.scan_timers();
  }
  return !scheduler_.has_work_under_way();
}

bool Engine::let_adapter_sleep() noexcept {
  // Only a ring's writer would notice an owner that does not come.
  return port_.sleep(owner_sleeps_ ? Sleeper::owner : Sleeper::adapter) &&
         (!reads_link_ || port_.link().sleep(Sleeper::adapter));
}

[[gnu::noinline, gnu::flatten]] void Engine::receive_from(RxRing& ring) noexcept {
  const bool is_plain = ring.is_local || (!adapter_.capture && limiter_ == nullptr);
  RingReader::Headers headers;  // NOLINT(*-member-init): peek() fills it
  RxFrame frame{};
  PacketRun& run = run_;
  run.end();
  const auto starts_run = [&](const RxFrame& first) {
    run.end();
    if (!is_plain || first.bytes.size() > longest_frame_) [[unlikely]] {
      admit(RxFrame(first));
      return false;
    }
    if (!classify(first, run)) [[unlikely]]
      return false;
    run.start(first);
    return true;
  };
  std::size_t bytes = 0;
  for (std::uint32_t count = 0;
       count < kBurst && bytes < kBytesPerBurst && ring.reader.peek(headers, frame); ++count) {
    if (run.goes_on_with(frame) || starts_run(frame)) {
      // The program has not seen what came before it in this burst, and may answer that with a
      // receive.
      if (!run.qp->has_receive() && count != 0 && run.packet.info.takes_receive()) [[unlikely]]
        break;
      take(frame, run);
    }
    bytes += frame.bytes.size();
    ring.reader.pop(frame);
  }
  ring.reader.release();
  if (ring.reader.is_broken()) [[unlikely]]
    port_.report_broken(*ring.peer);
}

[[gnu::noinline]] bool Engine::receive_from_link(bool looks_for_new) noexcept {
  const std::span<const RxFrame> burst = port_.link().receive(looks_for_new);
  for (const RxFrame& frame : burst) admit(frame);
  return !burst.empty();
}

[[gnu::noinline, gnu::cold]] void Engine::receive_at_limited_rate() noexcept {
  const Time now = adapter_.clock.now();
  for (std::uint32_t count = 0; count < kBurst; ++count) {
    const std::optional<RxFrame> frame = limiter_->take(now);
    if (!frame) return;
    take_from_outside(*frame);
  }
}

[[gnu::noinline]] void Engine::admit(const RxFrame& frame) noexcept {
  if (frame.bytes.size() > longest_frame_) return scheduler_.stats().add(Drop::port);
  if (limiter_ == nullptr) return take_from_outside(frame);
  if (!limiter_->put(frame, adapter_.clock.now())) scheduler_.stats().add(Drop::congested);
}

[[gnu::noinline, gnu::flatten]] void Engine::take_from_outside(const RxFrame& frame) noexcept {
  if (adapter_.capture) [[unlikely]]
    adapter_.capture->record(frame, Capture::Direction::in);
  if (PacketRun run; classify(frame, run)) take(frame, run);
}

inline bool Engine::classify(const RxFrame& frame, PacketRun& run) noexcept {
  const std::span headers(frame.headers, frame.bytes.size());
  if (wire::is_roce<wire::IpVersion::v4>(headers)) [[likely]]
    return classify<wire::IpVersion::v4>(frame, run);
  if (wire::is_roce<wire::IpVersion::v6>(headers)) return classify<wire::IpVersion::v6>(frame, run);
  give_to_host(frame.bytes);
  return false;
}

[[gnu::noinline, gnu::cold]] void Engine::give_to_host(std::span<const std::byte> frame) noexcept {
  HostFrames* host = adapter_.to_host.load(std::memory_order_acquire);
  ++host_frames_;
  if (host == nullptr || !host->deliver(frame)) scheduler_.stats().add(Drop::not_roce);
}

[[gnu::noinline, gnu::cold]] bool Engine::on_other_mac(const RxFrame& frame) noexcept {
  Stats& stats = scheduler_.stats();
  if (!is_group(load<MacAddress>(frame.headers)) || !adapter_.multicast.has_members())
    return stats.drop(Drop::wrong_mac);
  if (!adapter_.multicast.post(frame.bytes, false)) return stats.drop(Drop::congested);
  adapter_.port.ask_for_service();
  return false;
}

template <wire::IpVersion Version>
bool Engine::classify(const RxFrame& frame, PacketRun& run) noexcept {
  const auto drop = [this](Drop reason) { return scheduler_.stats().drop(reason); };
  if (std::memcmp(frame.headers, &adapter_.mac, sizeof adapter_.mac) != 0)
    return on_other_mac(frame);
  wire::Packet& packet = run.packet;
  if (const std::optional<Drop> reason =
          wire::parse<Version>(frame.bytes, frame.headers, frame.icrc_omitted, packet)) [[unlikely]]
    return drop(*reason);
  if (!adapter_.gids.is_destination_of(packet)) return drop(Drop::wrong_ip);
  run.qp = adapter_.qps.find(packet.qp_number / hw::kIdsPerQp, *this);
  return (run.qp != nullptr && run.qp->number() == packet.qp_number) || drop(Drop::unknown_qp);
}

inline void Engine::take(const RxFrame& frame, const PacketRun& run) noexcept {
  if (!run.qp->receive(run.packet)) [[unlikely]]
    return;
  scheduler_.stats().add(Counter::rx_packets);
  scheduler_.stats().add(Counter::rx_bytes,
                         frame.bytes.size() + (frame.icrc_omitted ? wire::kIcrcBytes : 0));
}

[[gnu::flatten]] void Engine::ring(hw::DoorbellPageId page, std::uint32_t offset,
                                   std::uint64_t value) noexcept {
  if (!ring_queue(page, offset, value)) [[unlikely]]
    scheduler_.stats().add(Drop::bad_doorbell);
  if (offset == hw::kSqDoorbell) transmit();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes this engine's queues
inline bool Engine::ring_queue(hw::DoorbellPageId page, std::uint32_t offset,
                               std::uint64_t value) noexcept {
  const auto id = static_cast<std::uint32_t>(hw::doorbell::Queue::of(value));
  if (offset == hw::kCqDoorbell) {
    CompletionQueue* cq = adapter_.cqs.find(id, *this);
    if (cq == nullptr || cq->page() != page) return false;
    cq->ring(value);
    return true;
  }
  if (offset > hw::kPsnDoorbell) [[unlikely]]
    return offset == hw::kCqModerationDoorbell || ring_shared_receives(page, offset, value);
  const std::uint32_t group = (offset == hw::kSqDoorbell ? id - kSendIdOffset : id) / hw::kIdsPerQp;
  QueuePair* qp = adapter_.qps.find(group, *this);
  return qp != nullptr && qp->page() == page && qp->ring(offset, value);
}

[[gnu::noinline]] bool Engine::ring_shared_receives(hw::DoorbellPageId page, std::uint32_t offset,
                                                    std::uint64_t value) noexcept {
  const std::size_t id = hw::doorbell::Queue::of(value);
  SharedReceives* shared = id < shared_receives_.size() ? shared_receives_[id] : nullptr;
  return offset == hw::extension::kSrqDoorbell && shared != nullptr && shared->page() == page &&
         shared->ring(value);
}

hw::QueueId Engine::add(SharedReceives& shared) {
  auto place = std::ranges::find(shared_receives_, nullptr);
  if (place == shared_receives_.end()) place = shared_receives_.insert(place, nullptr);
  scheduler_.writer().deferred().make_room(shared.depth());
  *place = &shared;
  return hw::QueueId{static_cast<std::uint32_t>(place - shared_receives_.begin())};
}

void Engine::remove_shared_receives(hw::QueueId id) noexcept {
  const SharedReceives* shared = std::exchange(shared_receives_[raw(id)], nullptr);
  scheduler_.writer().deferred().give_back_room(shared->depth());
}

[[gnu::noinline, gnu::flatten]] void Engine::transmit() noexcept {
  unsigned visits = kVisitsPerTurn;
  bool has_more = true;
  for (unsigned bursts = kBurstsPerTurn; bursts != 0 && has_more; --bursts) {
    has_more = scheduler_.fill_burst(visits);
    scheduler_.writer().flush();
  }
}

}  // namespace manaq::softnic
