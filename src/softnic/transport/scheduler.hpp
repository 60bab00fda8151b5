#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "softnic/stats.hpp"
#include "softnic/transport/packet_writer.hpp"
#include "softnic/transport/shared_state.hpp"

namespace manaq::softnic {

// A queue pair's place in its scheduler's lists.
class Scheduled : Immovable {
  friend class Scheduler;
  Scheduled* next_ready_ = nullptr;
  bool ready_ = false;
  bool watched_ = false;
};

// Gives one thread's queue pairs their turns to send, and runs their timers.
class Scheduler : Immovable {
 public:
  Scheduler(SharedState& shared, PortQueue& port)
      : shared_(shared), port_(port), writer_(shared, port, stats_) {}

  // It makes room, so that the data path never allocates.
  void add(std::size_t receives);
  void remove(Scheduled& qp, std::size_t receives) noexcept;

  // The queue pair has something to send.
  void schedule(Scheduled& qp) noexcept {
    if (std::exchange(qp.ready_, true)) return;
    qp.next_ready_ = nullptr;
    *std::exchange(ready_end_, &qp.next_ready_) = &qp;
  }
  [[nodiscard]] bool others_are_ready() const noexcept { return first_ready_ != nullptr; }
  // The queue pair waits for an answer, or for a delay to pass.
  void watch(Scheduled& qp) noexcept {
    if (!qp.watched_) start_watching(qp);
  }

  [[nodiscard]] bool has_frames_to_send() const noexcept {
    return first_ready_ != nullptr || !writer_.idle();
  }
  // Whether a queue pair waits for an answer, for a delay to pass or for room.
  [[nodiscard]] bool has_work_under_way() const noexcept {
    return !watched_.empty() || first_parked_ != nullptr || has_frames_to_send();
  }
  [[nodiscard]] bool has_timers() const noexcept {
    return port_.has_timers() || !watched_.empty() || !writer_.idle();
  }
  // Gives another turn to those that wait for a reader that had stopped.
  void unpark() noexcept;

  // The clock is read at most once between two of these.
  void forget_time() noexcept { knows_time_ = false; }
  [[nodiscard]] Time now() noexcept {
    if (!std::exchange(knows_time_, true)) now_ = shared_.clock.now();
    return now_;
  }
  // How long the timers have been due for their next look, which is negative until they are.
  [[nodiscard]] Time timers_overdue() noexcept { return now() - next_scan_; }
  [[gnu::noinline]] void scan_timers() noexcept;
  // Fills a burst, and returns whether to flush it and go on. `visits` counts down the turns left.
  [[nodiscard]] bool fill_burst(unsigned& visits) noexcept;

  [[nodiscard]] SharedState& shared() const noexcept { return shared_; }
  [[nodiscard]] PortQueue& port() const noexcept { return port_; }
  [[nodiscard]] PacketWriter& writer() noexcept { return writer_; }
  [[nodiscard]] Stats& stats() noexcept { return stats_; }

 private:
  void start_watching(Scheduled& qp) noexcept;

  SharedState& shared_;
  PortQueue& port_;
  // A round-robin list of the queue pairs with something to send, linked through themselves.
  Scheduled* first_ready_ = nullptr;
  Scheduled** ready_end_ = &first_ready_;
  Scheduled* first_parked_ = nullptr;  // they count as ready, but get no turn
  std::vector<Scheduled*> watched_;
  std::size_t qps_ = 0;
  bool knows_time_ = false;
  Time now_{};
  Time next_scan_{};
  Stats stats_;
  PacketWriter writer_;
};

}  // namespace manaq::softnic
