#include <algorithm>
#include <chrono>

#include "perf/loops.hpp"

namespace manaq::perf {
namespace {

// Keeps every send queue full, and every receive queue.
class BandwidthLoop {
 public:
  BandwidthLoop(QpGroup& group, Monitor& monitor) noexcept
      : group_(group),
        plan_(group.plan()),
        monitor_(monitor),
        pacer_(group.pacer()),
        stream_(group.streams().data()) {}

  std::uint64_t send(std::uint64_t count) {
    for (std::uint32_t i = 0; i < plan_.qps; ++i) {
      group_.streams()[i].quota = count / plan_.qps + (i < count % plan_.qps ? 1 : 0);
    }
    for (unposted_ = count; unposted_ != 0; poll()) {
      if (monitor_.time_is_up()) cut_quotas();
      post_batches();
    }
    while (retired_ < posted_) poll();
    if (pacer_ != nullptr) settle();
    return posted_;
  }

  void serve() {
    while (!monitor_.peer_finished()) poll();
    // A message's ACK leaves before its completion is written. One that never comes is reported
    // later.
    const bool each_completes =
        !plan_.datagrams() && (plan_.operation == Operation::send || plan_.numbered);
    const std::uint64_t due = each_completes ? monitor_.peer_requested() : 0;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while (poll() || (group_.received() < due && std::chrono::steady_clock::now() < deadline)) {
    }
  }

 private:
  bool poll() {
    const bool busy = group_.poll(
        monitor_, [](Stream& stream) { stream.receiver.replenish(); },
        [this](std::uint32_t count) { retire(count); });
    if (pacer_ != nullptr) pacer_->echo();
    return busy;
  }

  void retire(std::uint32_t count) {
    retired_ += count;
    monitor_.set_progress(retired_);
    if (pacer_ == nullptr) return;
    pacer_->count_departed(count);
    if (pacer_->unmarked() > std::min(plan_.window / 4, plan_.window - plan_.batch)) pacer_->mark();
  }

  // At most one batch on each queue pair.
  void post_batches() {
    for (std::uint32_t i = 0; i < plan_.qps; ++i, stream_ = &group_.stream_after(*stream_)) {
      const auto count =
          static_cast<std::uint32_t>(std::min<std::uint64_t>(plan_.batch, stream_->quota));
      if (count == 0 || !stream_->sender.load().has_room(count)) continue;
      if (pacer_ != nullptr && pacer_->unsettled() + count > plan_.window) {
        pacer_->probe();
        return;
      }
      post(*stream_, count);
    }
  }

  void post(Stream& stream, std::uint32_t count) {
    stream.quota -= count;
    // The pacer can mark only the datagrams that are known to have left.
    stream.sender.post(count, stream.quota == 0 || pacer_ != nullptr);
    if (pacer_ != nullptr) pacer_->count_posted(count);
    posted_ += count;
    unposted_ -= count;
  }

  // Each queue pair sends one more, whose signal covers those before it.
  void cut_quotas() noexcept {
    unposted_ = 0;
    for (Stream& stream : group_.streams())
      unposted_ += stream.quota = std::min<std::uint64_t>(stream.quota, 1);
  }

  void settle() {
    for (pacer_->mark(); pacer_->unsettled() != 0; poll()) pacer_->probe();
  }

  QpGroup& group_;
  const Plan& plan_;
  Monitor& monitor_;
  Pacer* pacer_;
  Stream* stream_;
  std::uint64_t unposted_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t retired_ = 0;
};

}  // namespace

std::uint64_t run_bandwidth(QpGroup& group, const Phase& phase, Monitor& monitor) {
  BandwidthLoop loop(group, monitor);
  const std::uint64_t sent = phase.requests ? loop.send(phase.count) : 0;
  monitor.finish(sent);
  loop.serve();
  return sent;
}

}  // namespace manaq::perf
