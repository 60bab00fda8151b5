#include "driver/queues/queue_pair.hpp"

#include <utility>

#include "driver/queues/completion_queue.hpp"

namespace manaq::queues {

QueuePair::QueuePair(const QueuePairLayout& layout, CompletionQueue& send_cq,
                     CompletionQueue& recv_cq)
    : send_(layout),
      receive_(layout),
      send_cq_(send_cq),
      recv_cq_(recv_cq),
      shared_(layout.shared),
      // Linux's UD code would take a flush CQE for a datagram, so no device can be writing them.
      device_flushes_(layout.is_connected() && layout.error_cqes) {
  send_cq_.make_room();
  recv_cq_.make_room();
  if (lender() != nullptr) {
    borrower_ = std::make_unique<ReceiveLender::Borrower>(receive_);
    lender()->make_room();
    receive_.requests().link();
  }
  send_cq_.attach(*this, Side::send);
  recv_cq_.attach(*this, Side::receive);
}

QueuePair::~QueuePair() {
  moved_to(IBV_QPS_RESET);
  if (lender() != nullptr) lender()->give_back_room();
  send_cq_.detach(*this, Side::send);
  recv_cq_.detach(*this, Side::receive);
}

Posted QueuePair::post_send_unready(std::span<const SendRequest> requests) noexcept {
  if (state_ == IBV_QPS_RTS) {
    takes_sends_ = true;
    send_.requests().link();
    return send_.post(requests);
  }
  if (state_ != IBV_QPS_ERR)
    return {0, requests.empty() ? PostStatus::ok : PostStatus::wrong_state};
  send_cq_.flush_later(*this, Side::send);
  return send_.requests().post_for_flush(requests);
}

Posted QueuePair::post_recv_unready(std::span<const RecvRequest> requests) noexcept {
  if (requests.empty()) return {};
  if (shared_ != nullptr) return {0, PostStatus::bad_opcode};
  if (state_ == IBV_QPS_RESET) return {0, PostStatus::wrong_state};
  if (state_ != IBV_QPS_ERR) {
    takes_receives_ = true;
    receive_.requests().link();
    return receive_.post(requests);
  }
  recv_cq_.flush_later(*this, Side::receive);
  return receive_.requests().post_for_flush(requests);
}

void QueuePair::moved_to(ibv_qp_state state, Psn sq_psn) noexcept {
  if (state == IBV_QPS_ERR) enter_error();
  const ibv_qp_state before = std::exchange(state_, state);
  takes_sends_ = takes_receives_ = false;
  if (state == IBV_QPS_INIT && before == IBV_QPS_RESET && shared_ != nullptr) {
    owes_last_wqe_event_ = true;
    if (lender() != nullptr) lender()->start(*borrower_);
  }
  if (state == IBV_QPS_RTS && before == IBV_QPS_RTR) send_.start(sq_psn);
  if (state == IBV_QPS_RESET) {
    send_cq_.forget(*this, Side::send);
    recv_cq_.forget(*this, Side::receive);
    if (lender() != nullptr) return_borrowed();
    send_.reset();
    receive_.reset();
    failure_reported_ = false;
  } else if (send_cq_.overflowed() || recv_cq_.overflowed()) {
    send_cq_.fail(*this);  // it was in RESET at the time, and no CQE of its will be read
  }
}

// The program has seen no completion of these, so they are still posted.
void QueuePair::return_borrowed() noexcept {
  lender()->stop(*borrower_);
  while (!receive_.requests().empty())
    lender()->take_back(static_cast<std::uint32_t>(receive_.retire_oldest()));
  lender()->share_out(ReceiveLender::kMostLent);
}

void QueuePair::fail_oldest_receive(hw::Fault fault, Completions& out) noexcept {
  receive_.requests().fail_oldest(fault, out);
  if (lender() == nullptr) return;
  lender()->stop(*borrower_);
  ibv_wc& completion = out.next[-1];
  if (completion.status == IBV_WC_WR_FLUSH_ERR) {
    lender()->take_back(static_cast<std::uint32_t>(completion.wr_id));
    lender()->share_out(1);
    --out.next;
  } else {
    completion.wr_id = shared_->release(completion.wr_id).value_or(0);
  }
}

void QueuePair::report_failure() noexcept {
  failure_reported_ = true;
  alert_completion_queues();
}

void QueuePair::report_device_lost() noexcept {
  device_lost_ = true;
  alert_completion_queues();
}

void QueuePair::alert_completion_queues() noexcept {
  send_cq_.alert();
  recv_cq_.alert();
}

void QueuePair::act_on_reports() noexcept {
  if (device_lost_) {
    flush_without_device();
  } else if (failure_reported_) {
    send_cq_.fail(*this);
  }
}

void QueuePair::enter_error() noexcept {
  if (std::exchange(state_, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  takes_sends_ = takes_receives_ = false;
  if (lender() != nullptr) lender()->stop(*borrower_);
  if (owes_last_wqe_event_)  // whoever passes it on takes it, since the device may say so too
    shared_->raise({.type = IBV_EVENT_QP_LAST_WQE_REACHED, .qp_num = number()});
  if (device_flushes_) error_cqes_due_ = send_cq_.now_() + kWaitForErrorCqe;
  send_cq_.flush_later(*this, Side::send);
  recv_cq_.flush_later(*this, Side::receive);
}

void QueuePair::flush_without_device() noexcept {
  enter_error();
  error_cqes_due_.reset();
}

ibv_qp_state QueuePair::state() const noexcept {
  return failure_reported_ || device_lost_ ? IBV_QPS_ERR : state_;
}

QueuePairCounters QueuePair::counters() const noexcept {
  return {.sends = send_.posted(),
          .send_doorbells = send_.doorbells(),
          .read_doorbells = send_.read_doorbells(),
          .receives = receive_.posted(),
          .receive_doorbells = receive_.doorbells()};
}

}  // namespace manaq::queues
