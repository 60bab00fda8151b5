#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/link/link.hpp"
#include "softnic/link/port_queue.hpp"

namespace manaq::softnic {

// The adapter's one port: its link, its peers, and a queue for each engine. It makes and removes
// the rings between them. Unless a member says otherwise, it is for the thread that holds the
// function.
class Port : Immovable {
 public:
  // What the port needs of the adapter.
  class Engines : Immovable {
   public:
    // No engine runs while `change` does.
    virtual void pause(const std::function<void()>& change) = 0;
    // While they are paused: each deals with all that its rings hold, and sends what it can.
    virtual void drain() noexcept = 0;
    // While they are paused: each takes in what its rate limit holds back.
    virtual void hurry() noexcept = 0;
    // While they are paused: the RC queue pairs that are bound to it fail.
    virtual void give_up_on(PeerId peer) noexcept = 0;
    // Gives the waiting frames of multicast groups to their members, and to the link.
    virtual void serve_groups() noexcept = 0;
    // A frame that has come by no ring.
    virtual void deliver(std::span<const std::byte> frame) noexcept = 0;

   protected:
    ~Engines() = default;
  };

  Port(std::unique_ptr<Link> link, Icrc icrc);
  // Before anything below. It meets the peers that are there, and does not wait for others.
  void start(Engines& engines);

  // Any thread may use these.
  [[nodiscard]] Link& link() const noexcept { return *link_; }
  [[nodiscard]] std::uint32_t mtu() const noexcept { return link_->mtu(); }
  [[nodiscard]] Directory& directory() const noexcept { return link_->directory(); }
  void ask_for_service() noexcept;

  // For the engines too.
  // Whether none could be made for so long that frames no longer wait for one.
  [[nodiscard]] bool lacks_rings() const noexcept { return lacks_rings_; }
  // Null if no ring leads there.
  [[nodiscard]] Peer* peer_on(const wire::HeaderTemplate& path, std::uint32_t qp_number) noexcept;
  [[nodiscard]] bool is_self(const Peer& peer) const noexcept { return &peer == &self_; }

  // A queue lasts as long as the port, since peers may go on sending to it. This makes it if need
  // be, for which the engines must be paused.
  [[nodiscard]] PortQueue& queue(QueueIndex index);
  // What the owner of a queue sleeps on, or -1 if it is woken by way of the adapter's thread.
  [[nodiscard]] int wake_socket_of(QueueIndex index);
  // Makes the ring that such frames would wait for, if any. Throws Error.
  void prepare(PortQueue& queue, const wire::HeaderTemplate& path, std::uint32_t qp_number);

  // The same for datagrams between this queue and the first few others that have been prepared.
  void prepare_datagrams(PortQueue& queue);

  // When one of these is readable, `serve` has something to do.
  [[nodiscard]] std::array<int, 2> event_fds() const noexcept {
    return {bell_[0].get(), link_->event_fd()};
  }
  // Returns whether frames have come for an engine whose owner may not be polling.
  bool serve() noexcept;
  // The part of that which the engines have asked for. With none, it makes no system call.
  void serve_requests() noexcept;

  // For the link. The first three throw Error.
  [[nodiscard]] Peer& add_peer(std::unique_ptr<Peer> peer);
  // Returns that queue's wake socket for the peer, or -1.
  [[nodiscard]] int add_ring_from(Peer& peer, QueueIndex from, QueueIndex to, bus::Pages memory);
  void add_wake_socket(Peer& peer, QueueIndex queue, Descriptor socket);
  // Its last frames are dealt with first.
  void remove_peer(Peer& peer) noexcept;
  // For one that has been removed: its connections fail, even if they are idle.
  void give_up_on(PeerId peer) noexcept;
  void deliver(std::span<const std::byte> frame) noexcept { engines_->deliver(frame); }

 private:
  [[nodiscard]] Peer* owner_of(std::uint32_t block) noexcept;
  void make_ring(PortQueue& from, Peer& peer, QueueIndex to);
  void make_wanted_ring(PortQueue& queue);
  void forget_routes() noexcept;

  std::unique_ptr<Link> link_;
  bool wants_icrc_;
  Engines* engines_ = nullptr;
  std::array<Descriptor, 2> bell_;  // wakes the adapter's thread
  std::atomic<bool> wants_service_ = false;
  std::optional<std::chrono::steady_clock::time_point> short_since_;  // of what a ring takes
  std::atomic<bool> lacks_rings_ = false;
  Peer self_;
  std::uint32_t last_peer_;
  std::multimap<MacAddress, std::unique_ptr<Peer>> peers_;  // of two, the earlier has the address
  std::map<QueueIndex, PortQueue> queues_;
  std::vector<PortQueue*> with_datagrams_;
};

}  // namespace manaq::softnic
