#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "driver/queues/layout.hpp"
#include "driver/queues/receive_queue.hpp"
#include "driver/queues/send_queue.hpp"
#include "driver/queues/shared_receive_queue.hpp"
#include "manaq/device_types.hpp"
#include "manaq/queue_pair_options.hpp"
#include "manaq/time.hpp"

namespace manaq::queues {

class CompletionQueue;

// The hot path of a queue pair: its two queues, and what its state allows of them.
class QueuePair : Immovable {
 public:
  // In ERR, each side waits for the device's error CQE, which tells which requests succeeded. If
  // it has not come this long after the device has stopped the QP, the driver flushes the side.
  static constexpr std::chrono::milliseconds kWaitForErrorCqe{10};

  QueuePair(const QueuePairLayout& layout, CompletionQueue& send_cq, CompletionQueue& recv_cq);
  // The device must be done with the QP.
  ~QueuePair();

  Posted post_send(std::span<const SendRequest> requests) noexcept {
    if (!takes_sends_) [[unlikely]]
      return post_send_unready(requests);
    return send_.post(requests);
  }

  Posted post_recv(std::span<const RecvRequest> requests) noexcept {
    if (!takes_receives_) [[unlikely]]
      return post_recv_unready(requests);
    return receive_.post(requests);
  }

  // From now on, the newest send that each CQE retires completes even if it is unsignalled.
  void report_progress() noexcept { send_.report_progress(); }

  [[nodiscard]] bool has_room_for(std::size_t sends) noexcept {
    return send_.requests().room() >= sends;
  }
  void set_mtu(ibv_mtu mtu) noexcept { send_.set_mtu(mtu_bytes(mtu)); }
  // The device has accepted this state. `sq_psn` counts on the way from RTR to RTS.
  void moved_to(ibv_qp_state state, Psn sq_psn = {}) noexcept;

  // The QP has failed, and the device says so by an event. Any thread may report it.
  void report_failure() noexcept;
  // The device does no more DMA and writes no more CQEs. Any thread may report it.
  void report_device_lost() noexcept;

  // True once each time that it has used a shared receive queue. Any thread may ask.
  [[nodiscard]] bool take_last_wqe_event() noexcept { return owes_last_wqe_event_.exchange(false); }

  [[nodiscard]] ibv_qp_state state() const noexcept;
  [[nodiscard]] std::uint32_t number() const noexcept { return raw(receive_.id()); }
  [[nodiscard]] QueuePairCounters counters() const noexcept;

 private:
  friend class Inspector;
  friend class CompletionQueue;

  Posted post_send_unready(std::span<const SendRequest> requests) noexcept;
  Posted post_recv_unready(std::span<const RecvRequest> requests) noexcept;
  [[nodiscard]] ReceiveLender* lender() const noexcept {
    return shared_ != nullptr ? shared_->lender() : nullptr;
  }
  // Ends the oldest receive of its own queue. One that is only flushed goes back to its lender.
  void fail_oldest_receive(hw::Fault fault, Completions& out) noexcept;
  void return_borrowed() noexcept;
  void enter_error() noexcept;
  void flush_without_device() noexcept;
  void act_on_reports() noexcept;
  void alert_completion_queues() noexcept;

  ibv_qp_state state_ = IBV_QPS_RESET;  // in ERR, the device does no more DMA for it
  // Each is set by the first post in a state that allows it.
  bool takes_sends_ = false;
  bool takes_receives_ = false;
  SendQueue send_;
  ReceiveQueue receive_;
  CompletionQueue& send_cq_;
  CompletionQueue& recv_cq_;
  SharedReceiveQueue* shared_;
  std::unique_ptr<ReceiveLender::Borrower> borrower_;  // if it has a lender
  std::atomic<bool> owes_last_wqe_event_ = false;
  bool device_flushes_;
  std::array<bool, 2> is_listed_ = {};     // by side: whether its CQ has it to flush
  std::optional<Instant> error_cqes_due_;  // in ERR; none if there will be none
  std::atomic<bool> failure_reported_ = false;
  std::atomic<bool> device_lost_ = false;
};

}  // namespace manaq::queues
