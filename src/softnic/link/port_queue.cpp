#include "softnic/link/port_queue.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <chrono>

#include "softnic/link/port.hpp"
#include "softnic/link/socket_pair.hpp"

namespace manaq::softnic {
namespace {

// A ring that is found full grows by this factor, while the growth of all the queue's rings stays
// within the limit. That bounds the link's memory where all talk to all.
constexpr std::uint32_t kGrowth = 8;
constexpr std::size_t kMostGrownBytes = 3840 << 10;
constexpr Time kIdleBeforeShrinking = std::chrono::seconds(1);
// A program that sleeps between its messages would be late to mend a missed wake-up, and has the
// time for a fence. One that streams has not.
constexpr std::uint32_t kFencesAfterSleep = 4;
// A wake socket takes some hundreds of bytes, and each ring's writer may send one a sleep.
constexpr std::size_t kMostUnreadWakes = 64;

}  // namespace

PortQueue::PortQueue(Port& port, QueueIndex index, std::unique_ptr<LinkQueue> link)
    : link_(std::move(link)), port_(port), index_(index) {}

void PortQueue::find(Route& route, const wire::HeaderTemplate& path,
                     std::uint32_t qp_number) noexcept {
  const Peer* peer = port_.peer_on(path, qp_number);
  route.ring = nullptr;
  route.epoch = epoch_;
  if (route.peer != PeerId::none && (peer == nullptr || peer->id != route.peer)) {
    route.way = Route::Way::lost;
    return;
  }
  route.way = Route::Way::link;
  if (peer == nullptr && path.is_local()) route.epoch = 0;  // it depends on the QP number
  if (peer == nullptr || peer->has_left) return;

  // A frame for no queue pair is counted by this engine, or by the peer's default one.
  const std::optional<QueueIndex> owner = peer->directory.queue_of(qp_number);
  const Target target{peer->id, owner.value_or(port_.is_self(*peer) ? index_ : 0)};
  const auto found = writers_.find(target);
  route.peer = peer->id;
  route.way = found != writers_.end() ? Route::Way::ring : Route::Way::pending;
  if (route.way == Route::Way::ring) route.ring = found->second.get();
  if (route.way == Route::Way::pending || !owner) route.epoch = 0;
  if (route.way == Route::Way::ring) return;
  if (port_.lacks_rings()) route.way = Route::Way::link;
  if (wanted()) return;
  wanted_ = target;
  port_.ask_for_service();
}

std::byte* PortQueue::on_full(TxRing& ring) noexcept {
  if (ring.writer.is_broken()) report_broken(ring.peer());
  const std::uint32_t bytes = ring.writer.bytes();
  // It is full again only once it has used what it last got.
  if (bytes == ring::kLargeBytes || ring.grown_in_lap == ring.writer.end().laps) return nullptr;
  if (grown_bytes_ + std::size_t{bytes} * (kGrowth - 1) <= kMostGrownBytes) {
    ring.writer.resize(bytes * kGrowth);
    ring.grown_in_lap = ring.writer.end().laps;
    grown_bytes_ += ring.writer.bytes() - bytes;
  } else if (now_ >= next_shrinking_) {
    next_shrinking_ = now_ + kIdleBeforeShrinking;
    wants_shrinking_ = true;
    port_.ask_for_service();
  }
  return nullptr;
}

void PortQueue::after_rare_commit(TxRing& ring) noexcept {
  if (!std::exchange(ring.is_watched, true)) watched_.push_back(&ring);
  if (fences_left_ == 0) return;
  --fences_left_;
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

bool PortQueue::run_timers(Time now) noexcept {
  now_ = now;
  bool changed = false;
  std::erase_if(watched_, [&](TxRing* ring) {
    const TxRing::Flow before = ring->flow();
    ring->is_watched = ring->watch(now);
    changed |= ring->flow() != before;
    return !ring->is_watched;
  });
  return changed;
}

bool PortQueue::look_at_quiet_rings(std::size_t count) noexcept {
  bool any = false;
  for (; count != 0; --count) {
    if (++next_quiet_ >= readers_.size()) next_quiet_ = kBusyRings;
    if (!readers_[next_quiet_].reader.is_ready()) continue;
    std::swap(readers_[next_quiet_], readers_[next_to_demote_++ % kBusyRings]);
    any = true;
  }
  return any;
}

void PortQueue::report_broken(Peer& peer) const noexcept {
  if (!peer.broke_a_ring.exchange(true)) port_.ask_for_service();
}

Directory::SleepWord& PortQueue::sleep_word() const noexcept {
  return port_.directory().sleep_words[index_];
}

bool PortQueue::sleep(Sleeper sleeper) noexcept {
  if (sleeper == Sleeper::owner) {
    fences_left_ = kFencesAfterSleep;
    std::array<std::byte, 1024> bytes;  // NOLINT(*-member-init): nothing reads it
    if (unread_wakes_ += readers_.size(); unread_wakes_ >= kMostUnreadWakes) {
      unread_wakes_ = 0;
      syscall(SYS_recvfrom, wake_ends_[0].get(), bytes.data(), bytes.size(), MSG_DONTWAIT, 0, 0);
    }
  }
  Directory::SleepWord& word = sleep_word();
  word.store((word.load() | Directory::SleepWord::kSleeperMask) + 1 + raw(sleeper));
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (TxRing* ring : watched_) ring->wake_missed_reader();
  if (readers_.size() > kBusyRings && look_at_quiet_rings(readers_.size() - kBusyRings))
    return false;
  return std::ranges::none_of(readers_, &RingReader::is_ready, &RxRing::reader);
}

void PortQueue::stay_awake() noexcept {
  Directory::SleepWord& word = sleep_word();
  const std::uint32_t value = word.load(std::memory_order_relaxed);
  if ((value & Directory::SleepWord::kSleeperMask) != 0)
    word.store(value & ~Directory::SleepWord::kSleeperMask, std::memory_order_relaxed);
}

int PortQueue::make_wake_socket() {
  if (!can_wake_owner()) wake_ends_ = socket_pair();
  return link_->owners_descriptor(wake_ends_[0].get());
}

std::optional<PortQueue::Target> PortQueue::wanted() const noexcept {
  const Target target = wanted_;
  return target.peer != PeerId::none ? std::optional(target) : std::nullopt;
}

void PortQueue::add_writer(std::unique_ptr<TxRing> ring) {
  watched_.reserve(std::bit_ceil(writers_.size() + 1));
  const Target target{ring->peer().id, ring->to()};
  writers_.emplace(target, std::move(ring));
}

bool PortQueue::has_reader(const Peer& peer, QueueIndex from) const noexcept {
  return std::ranges::any_of(
      readers_, [&](const RxRing& ring) { return ring.peer == &peer && ring.from == from; });
}

void PortQueue::add_reader(RxRing ring) { readers_.push_back(std::move(ring)); }

void PortQueue::shrink_idle_rings() noexcept {
  if (!std::exchange(wants_shrinking_, false)) return;
  for (const auto& [target, ring] : writers_)
    grown_bytes_ -= ring->shrink_if_idle_since(now_ - kIdleBeforeShrinking);
}

void PortQueue::remove_rings_of(const Peer& peer) noexcept {
  std::erase_if(readers_, [&](const RxRing& ring) { return ring.peer == &peer; });
  std::erase_if(watched_, [&](const TxRing* ring) { return &ring->peer() == &peer; });
  std::erase_if(writers_, [&](const auto& entry) {
    const bool goes = entry.first.peer == peer.id;
    if (goes) grown_bytes_ -= entry.second->writer.bytes() - ring::kSmallBytes;
    return goes;
  });
  forget_routes();
}

}  // namespace manaq::softnic
