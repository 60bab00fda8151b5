#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "softnic/engine/adapter.hpp"
#include "softnic/engine/packet_run.hpp"
#include "softnic/transport/scheduler.hpp"

namespace manaq::softnic {

class QueuePair;
class SharedReceives;

enum class Activity : std::uint8_t {
  idle,
  waiting,  // for an answer, for a timer or for room
  written,  // to a program that watches its memory, and may need this CPU to see it
  busy,
};

// One thread's share of the adapter: it moves the packets of the queue pairs on its doorbell pages.
// Each call does a bounded amount of work.
class Engine : Immovable {
 public:
  Engine(Adapter& adapter, PortQueue& port);

  // Receives a burst from each source, runs the timers that are due, and transmits.
  void poll() noexcept;
  // A few polls, for a thread that sleeps when there is nothing to do.
  Activity poll_round() noexcept;
  // Deals with all the frames that wait for this engine.
  void receive_all() noexcept;
  // That, and all else that can be done now.
  void drain() noexcept;
  // The same for the frames that its rate limit holds back.
  void hurry() noexcept;
  // Empties its rings, and touches nothing of the driver's.
  void discard_all() noexcept;
  // A frame that has come by no ring, and through no queue of the link.
  void deliver(std::span<const std::byte> frame) noexcept;
  // Whether it takes its turns at a link that needs polling.
  void read_link(bool reads) noexcept {
    if (adapter_.port.link().needs_polling()) reads_link_ = reads;
  }

  // Its owner has armed a CQ, and may now sleep until the next frame wakes it. False if something
  // must go on meanwhile, or nothing can wake it.
  [[nodiscard]] bool let_owner_sleep() noexcept;
  // The adapter's thread, which has the engine, is about to sleep. False if a frame has come.
  [[nodiscard]] bool let_adapter_sleep() noexcept;

  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept;

  // While it is held. Its doorbells name the queue by the id.
  [[nodiscard]] hw::QueueId add(SharedReceives& shared);
  void remove_shared_receives(hw::QueueId id) noexcept;

  [[nodiscard]] std::uint64_t count_of(Counter counter) noexcept {
    return scheduler_.stats().counters()[raw(counter)];
  }
  [[nodiscard]] Adapter& adapter() const noexcept { return adapter_; }
  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }

 private:
  void run_timers() noexcept;
  void receive_from(RxRing& ring) noexcept;
  [[nodiscard]] bool receive_from_link(bool looks_for_new) noexcept;
  void receive_at_limited_rate() noexcept;
  void admit(const RxFrame& frame) noexcept;
  void take_from_outside(const RxFrame& frame) noexcept;
  // These fill in `run`. They return false if the frame is for no queue pair, and has been dealt
  // with.
  [[nodiscard]] bool classify(const RxFrame& frame, PacketRun& run) noexcept;
  template <wire::IpVersion Version>
  [[nodiscard]] bool classify(const RxFrame& frame, PacketRun& run) noexcept;
  [[nodiscard]] bool on_other_mac(const RxFrame& frame) noexcept;
  void take(const RxFrame& frame, const PacketRun& run) noexcept;
  void give_to_host(std::span<const std::byte> frame) noexcept;
  [[nodiscard]] bool ring_queue(hw::DoorbellPageId page, std::uint32_t offset,
                                std::uint64_t value) noexcept;
  [[nodiscard]] bool ring_shared_receives(hw::DoorbellPageId page, std::uint32_t offset,
                                          std::uint64_t value) noexcept;
  void transmit() noexcept;

  Adapter& adapter_;
  PortQueue& port_;
  bool reads_link_;
  bool owner_sleeps_ = false;  // as far as is known
  std::uint32_t longest_frame_;
  std::uint32_t polls_ = 0;
  std::uint64_t host_frames_ = 0;
  PacketRun run_;  // of `receive_from`, which would otherwise clear a new one for each burst
  Scheduler scheduler_;
  std::unique_ptr<RateLimiter> limiter_;
  std::vector<SharedReceives*> shared_receives_;  // by id
};

}  // namespace manaq::softnic
