#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "manaq/address_handle.hpp"
#include "perf/messages.hpp"
#include "perf/pacer.hpp"
#include "perf/receiver.hpp"
#include "perf/sender.hpp"
#include "perf/watch.hpp"

namespace manaq::perf {

struct Lane {
  Sender sender;
  Receiver receiver;
  std::uint64_t quota = 0;  // of a stream: the messages still to post
  std::uint64_t completed = 0;
};

// The queues and memory of one end for one size, connected to the peer's.
class Rig {
 public:
  Rig(const Link& link, const Plan& plan, Control& control);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  [[nodiscard]] const Plan& plan() const noexcept { return plan_; }
  [[nodiscard]] std::span<Lane> lanes() noexcept { return lanes_; }
  [[nodiscard]] Lane& lane_after(Lane& lane) noexcept {
    return &lane == &lanes_.back() ? lanes_.front() : *(&lane + 1);
  }
  // Null with RC.
  [[nodiscard]] Pacer* pacer() noexcept { return pacer_ ? &*pacer_ : nullptr; }

  // Starts the counts afresh, and numbers messages from `first`.
  void begin(std::uint64_t first);
  // What the queues have counted since then.
  [[nodiscard]] Tally tally();

  // Polls once: `on_message(lane)` for each new message, and `on_retired(count)` as requests
  // complete. Returns whether anything did.
  template <class OnMessage, class OnRetired>
  bool poll(Watch& watch, OnMessage on_message, OnRetired on_retired) {
    const std::span<const ibv_wc> completions = queues_.poll();
    for (const ibv_wc& completion : completions) {
      if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
        fail(watch, completion);
      if (lane_of(completion) == Pacer::kLane) [[unlikely]] {
        pacer()->complete(completion);
        continue;
      }
      Lane& lane = lanes_[lane_of(completion)];
      if (!is_receive(completion)) {
        lane.sender.complete(completion);
        lane.completed += retired_by(completion);
        on_retired(retired_by(completion));
      } else if (lane.receiver.accept(completion)) [[likely]] {
        ++received_;
        on_message(lane);
      } else {
        ++duplicates_;
        lane.receiver.replenish();
      }
    }
    watch.turn(completions.empty());
    return !completions.empty();
  }

 private:
  [[nodiscard]] Offer make_offer() const;
  void connect(const Offer& mine, const Offer& theirs);
  [[nodiscard]] std::uint64_t doorbells() noexcept;
  [[noreturn]] void fail(Watch& watch, const ibv_wc& completion) const;

  const Link& link_;
  Plan plan_;
  MemoryRegion memory_;
  std::optional<AddressHandle> peer_handle_;
  Queues queues_;  // UD: the pacer's is last
  Verifier verifier_{0};
  std::vector<Lane> lanes_;
  std::optional<Pacer> pacer_;
  std::uint64_t received_ = 0;
  std::uint64_t duplicates_ = 0;
  std::uint64_t earlier_doorbells_ = 0;
};

}  // namespace manaq::perf
