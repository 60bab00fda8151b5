#include <algorithm>

#include "perf/loops.hpp"

namespace manaq::perf {
namespace {

// Keeps every send queue full, and every receive queue.
class Stream {
 public:
  Stream(Rig& rig, Watch& watch) noexcept
      : rig_(rig),
        plan_(rig.plan()),
        watch_(watch),
        pacer_(rig.pacer()),
        lane_(rig.lanes().data()) {}

  std::uint64_t send(std::uint64_t count) {
    for (std::uint32_t i = 0; i < plan_.qps; ++i) {
      rig_.lanes()[i].quota = count / plan_.qps + (i < count % plan_.qps ? 1 : 0);
    }
    for (unposted_ = count; unposted_ != 0; poll()) {
      if (watch_.time_is_up()) cut_quotas();
      post_batches();
    }
    while (retired_ < posted_) poll();
    if (pacer_ != nullptr) settle();
    return posted_;
  }

  void serve() {
    while (!watch_.peer_finished()) poll();
    while (poll()) {
    }
  }

 private:
  bool poll() {
    const bool busy = rig_.poll(
        watch_, [](Lane& lane) { lane.receiver.replenish(); },
        [this](std::uint32_t count) { retire(count); });
    if (pacer_ != nullptr) pacer_->echo();
    return busy;
  }

  void retire(std::uint32_t count) {
    retired_ += count;
    watch_.set_progress(retired_);
    if (pacer_ == nullptr) return;
    pacer_->count_departed(count);
    if (pacer_->unmarked() > std::min(plan_.window / 4, plan_.window - plan_.batch)) pacer_->mark();
  }

  // At most one batch on each queue pair.
  void post_batches() {
    for (std::uint32_t i = 0; i < plan_.qps; ++i, lane_ = &rig_.lane_after(*lane_)) {
      const auto count =
          static_cast<std::uint32_t>(std::min<std::uint64_t>(plan_.batch, lane_->quota));
      if (count == 0 || lane_->sender.room() < count) continue;
      if (pacer_ != nullptr && pacer_->unsettled() + count > plan_.window) {
        pacer_->chase();
        return;
      }
      post(*lane_, count);
    }
  }

  void post(Lane& lane, std::uint32_t count) {
    lane.quota -= count;
    // The pacer can mark only the datagrams that are known to have left.
    lane.sender.post(count, lane.quota == 0 || pacer_ != nullptr);
    if (pacer_ != nullptr) pacer_->count_posted(count);
    posted_ += count;
    unposted_ -= count;
  }

  // Each queue pair sends one more, whose signal covers those before it.
  void cut_quotas() noexcept {
    unposted_ = 0;
    for (Lane& lane : rig_.lanes())
      unposted_ += lane.quota = std::min<std::uint64_t>(lane.quota, 1);
  }

  void settle() {
    for (pacer_->mark(); pacer_->unsettled() != 0; poll()) pacer_->chase();
  }

  Rig& rig_;
  const Plan& plan_;
  Watch& watch_;
  Pacer* pacer_;
  Lane* lane_;
  std::uint64_t unposted_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t retired_ = 0;
};

}  // namespace

std::uint64_t run_bandwidth(Rig& rig, const Phase& phase, Watch& watch) {
  Stream stream(rig, watch);
  const std::uint64_t sent = phase.requests ? stream.send(phase.count) : 0;
  watch.finish();
  stream.serve();
  return sent;
}

}  // namespace manaq::perf
