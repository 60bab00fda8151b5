#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "softnic/link/link.hpp"
#include "softnic/link/tx_ring.hpp"
#include "wire/header_template.hpp"

namespace manaq::softnic {

class Port;

// A ring from one queue of a peer.
struct RxRing {
  RingReader reader;
  Peer* peer;
  bool is_local;
  QueueIndex from;
  std::shared_ptr<bus::Pages> memory;
};

// Where a queue pair's frames go. It is good only until the engine's turn ends, or is routed again.
struct Route {
  enum class Way : std::uint8_t {
    ring,
    link,
    pending,  // its ring is being made
    lost,     // the process that it first reached has ended
  };

  [[nodiscard]] TxRing::Flow flow() const noexcept {
    return ring != nullptr ? ring->flow() : TxRing::Flow{};
  }

  TxRing* ring = nullptr;
  std::uint32_t epoch = 0;  // of the queue's rings, when it was found
  PeerId peer = PeerId::none;
  Way way = Way::link;
};

// One engine's share of the port: a ring from and to each engine that it talks with, and a queue of
// the link for all else.
class PortQueue : Immovable {
 public:
  struct alignas(std::uint64_t) Target {
    friend auto operator<=>(const Target&, const Target&) = default;

    PeerId peer = PeerId::none;
    std::uint32_t queue = 0;
  };

  PortQueue(Port& port, QueueIndex index, std::unique_ptr<LinkQueue> link);

  [[nodiscard]] QueueIndex index() const noexcept { return index_; }
  [[nodiscard]] LinkQueue& link() const noexcept { return *link_; }

  // A connection stays with the process that it first reaches.
  void route(Route& route, const wire::HeaderTemplate& path, std::uint32_t qp_number) noexcept {
    if (route.epoch != epoch_) [[unlikely]]
      find(route, path, qp_number);
  }
  // A datagram goes to whoever has the address now. `route` is that of the last one on `path`.
  void route_datagram(Route& route, const wire::HeaderTemplate& path,
                      std::uint32_t qp_number) noexcept {
    if (route.epoch == epoch_ && (route.ring == nullptr || route.ring->peer().directory.queue_of(
                                                               qp_number) == route.ring->to()))
      return;
    route = {};
    find(route, path, qp_number);
  }

  [[nodiscard]] std::byte* reserve(TxRing& ring, std::uint32_t bytes) noexcept {
    std::byte* frame = ring.writer.reserve(bytes);
    return frame != nullptr ? frame : on_full(ring);
  }
  void push(TxRing& ring, std::uint32_t bytes, bool icrc_omitted) noexcept {
    if (!std::exchange(ring.is_pushed, true)) {
      ring.next_pushed = std::exchange(pushed_, &ring);
      // Doorbells with no poll between them are a stream, although each has one frame.
      if (++bursts_since_poll_ > kBurstsOfExchange) ring.writer.prefetch_for_stream();
    }
    ring.writer.push(bytes, icrc_omitted);
    // The reader copies one long frame out while the next is copied in.
    if (ring.writer.unpublished_bytes() > kBurst * 2 * ring::kLine) ring.writer.commit();
  }
  // Publishes all that has been pushed.
  void commit() noexcept {
    while (pushed_ != nullptr) {
      TxRing& ring = *std::exchange(pushed_, pushed_->next_pushed);
      ring.is_pushed = false;
      ring.writer.commit();
      if (!ring.is_watched || fences_left_ != 0) [[unlikely]]
        after_rare_commit(ring);
      ring.wake_reader();
    }
  }
  [[nodiscard]] bool has_timers() const noexcept { return !watched_.empty(); }
  // Returns whether the flow of a ring has changed.
  [[nodiscard]] bool run_timers(Time now) noexcept;

  // Looks at the rings that have had frames of late, and at a few of the others in turn.
  template <class Read>
  void poll_rings(Read read) noexcept {
    bursts_since_poll_ = 0;
    const std::size_t count = readers_.size();
    if (count > kBusyRings) [[unlikely]]
      look_at_quiet_rings(kQuietRingsPerPoll);
    for (RxRing& ring : std::span(readers_.data(), std::min(count, kBusyRings))) {
      if (ring.reader.is_ready()) read(ring);
    }
  }
  [[nodiscard]] std::span<RxRing> all_rings() noexcept { return readers_; }
  // Its peer is expelled.
  [[gnu::cold]] void report_broken(Peer& peer) const noexcept;

  // Has senders wake `sleeper` for the next frame. False if one has come already.
  [[nodiscard]] bool sleep(Sleeper sleeper) noexcept;
  void stay_awake() noexcept;
  [[nodiscard]] bool can_wake_owner() const noexcept { return static_cast<bool>(wake_ends_[0]); }
  [[nodiscard]] bool wake_owner() const noexcept { return wake(wake_ends_[1].get()); }

  // All else is for the port, while the engine is paused.
  [[nodiscard]] int make_wake_socket();
  // The end for senders, or -1.
  [[nodiscard]] int wake_socket() const noexcept { return wake_ends_[1].get(); }
  // The ring that a route waits for.
  [[nodiscard]] std::optional<Target> wanted() const noexcept;
  [[nodiscard]] bool has_writer(Target target) const noexcept { return writers_.contains(target); }
  void forget_wanted() noexcept { wanted_ = Target{}; }
  void add_writer(std::unique_ptr<TxRing> ring);
  [[nodiscard]] bool has_reader(const Peer& peer, QueueIndex from) const noexcept;
  void add_reader(RxRing ring);
  // Takes back what idle rings have grown by, if a busy one has wanted more.
  void shrink_idle_rings() noexcept;
  void remove_rings_of(const Peer& peer) noexcept;
  void forget_routes() noexcept { epoch_ += 2; }

 private:
  static constexpr std::size_t kBusyRings = 6;
  static constexpr std::size_t kQuietRingsPerPoll = 2;
  static constexpr std::uint32_t kBurstsOfExchange = 2;  // an ACK and an answer

  [[gnu::noinline]] void find(Route& route, const wire::HeaderTemplate& path,
                              std::uint32_t qp_number) noexcept;
  [[gnu::noinline]] std::byte* on_full(TxRing& ring) noexcept;
  [[gnu::noinline]] void after_rare_commit(TxRing& ring) noexcept;
  // Moves those that have frames among the busy ones, and returns whether there was any.
  [[gnu::noinline]] bool look_at_quiet_rings(std::size_t count) noexcept;
  [[nodiscard]] Directory::SleepWord& sleep_word() const noexcept;

  std::vector<RxRing> readers_;  // the busy ones first
  TxRing* pushed_ = nullptr;
  std::vector<TxRing*> watched_;
  std::uint32_t epoch_ = 1;  // odd, so that no route of epoch 0 is current
  std::uint32_t fences_left_ = 0;
  std::uint32_t bursts_since_poll_ = 0;
  std::size_t next_quiet_ = kBusyRings;
  std::size_t next_to_demote_ = 0;
  std::unique_ptr<LinkQueue> link_;
  Port& port_;
  QueueIndex index_;
  std::size_t unread_wakes_ = 0;  // at most
  std::map<Target, std::unique_ptr<TxRing>> writers_;
  std::size_t grown_bytes_ = 0;
  Time now_{};  // of the last run of the timers
  Time next_shrinking_{};
  bool wants_shrinking_ = false;
  std::atomic<Target> wanted_;
  std::array<Descriptor, 2> wake_ends_;
};

}  // namespace manaq::softnic
