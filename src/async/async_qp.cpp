// How operations reach the device, and come back.
#include "async/async_qp.hpp"

#include <type_traits>

namespace manaq::async {

std::span<const ibv_sge> AsyncQp::keep_list(Request& request, const Payload& payload) try {
  request.memory = nullptr;
  Request::Extras& extras = request.use_extras();
  if (const auto* sges = std::get_if<std::span<const ibv_sge>>(&payload.list_)) {
    extras.sges.assign(sges->begin(), sges->end());
  } else {
    for (const Buffer& buffer : std::get<std::span<const Buffer>>(payload.list_)) {
      extras.sges.push_back(buffer.sge());
      extras.held.emplace_back(buffer.block_.get());
    }
  }
  for (const ibv_sge& sge : extras.sges) request.result.bytes += sge.length;
  return extras.sges;
} catch (...) {
  request.let_go_of_more();
  request.recycle();
  throw;
}

void AsyncQp::stay_while_scheduled() noexcept { while_scheduled_ = shared_from_this(); }

Operation AsyncQp::receive(const Payload& into) {
  if (inbox_ != nullptr) [[unlikely]]
    refuse_with_inbox();
  receives_.make_room();
  std::span<const ibv_sge> list;
  Request& request = begin(into, list);
  receives_.stage({.wr_id = request.wr_id(), .sges = list});
  request.is_receive = true;
  return enlist(request);
}

// Only the last send of a batch is signalled. A completion also stands for all before it.
template <class Posting>
void AsyncQp::post(OperationQueue<Posting>& queue) noexcept {
  for (std::span<Posting> batch = queue.batch(); !batch.empty(); batch = queue.batch()) {
    Posted posted;
    if constexpr (std::is_same_v<Posting, SendRequest>) {
      if (credits_ != nullptr) batch = credits_->spend(batch);
      if (batch.empty()) [[unlikely]]
        return;
      batch.back().flags |= IBV_SEND_SIGNALED;
      posted = qp_->post_send(batch);
      if (!posted && credits_ != nullptr) [[unlikely]]
        credits_->refund(batch.subspan(posted.count));
    } else {
      posted = qp_->post_recv(batch);
    }
    queue.posted(posted.count);
    if (posted || posted.status == PostStatus::queue_full) [[likely]]
      return;
    Request& bad = queue.take_waiting();
    bad.result.refusal = posted.status;
    end_later(bad, Status::refused);
    // The peer must not take what follows for the next message, unless someone knows of the gap.
    if (bad.users == 1 && bad.notify == nullptr) return refuse_unheard(posted.status);
  }
}

void AsyncQp::post() noexcept {
  scheduled_ = false;
  if (posts_sends_ && sends_go_first_) post(sends_);
  if (posts_receives_) post(receives_);
  if (posts_sends_ && !sends_go_first_) post(sends_);
  if (inbox_ != nullptr) inbox_->refill(posts_receives_ ? &*qp_ : nullptr);
  if (credits_ != nullptr) credits_->ask_if_low(sends_.has_waiting());
  if (unusual_) [[unlikely]]
    attend();
}

Request* AsyncQp::post_ahead(SendRequest posting) noexcept {
  if (!posts_sends_ || !sends_.has_room() || request_pool_ == nullptr) return nullptr;
  std::span<const ibv_sge> none;
  Request& request = begin({}, none);
  request.is_receive = false;
  posting.wr_id = request.wr_id();
  posting.flags = IBV_SEND_SIGNALED;
  if (!qp_->post_send(posting)) {
    request.recycle();
    return nullptr;
  }
  request.users = 1;
  sends_.posted_ahead(request);
  return &request;
}

[[gnu::always_inline]] inline void AsyncQp::finish(Request& request) noexcept {
  request.done = true;
  if (request.memory != nullptr && --request.memory->users == 0) request.memory->recycle();
  if (request.holds_more) [[unlikely]]
    request.let_go_of_more();
  if (request.notify != nullptr) {
    try {
      std::exchange(request.notify, nullptr)(request);
    } catch (...) {
      reactor_->fail(std::current_exception());
    }
  }
  if (--request.users == 0) request.request_pool->give_back(request);
}

void AsyncQp::complete(Request& request, const ibv_wc& completion) noexcept {
  if (request.is_receive) {
    std::ignore = receives_.take_posted();
    if (receives_.has_waiting() || unusual_) schedule();
    Result& result = request.result;
    result.bytes = completion.byte_len;
    if (completion.status == IBV_WC_SUCCESS && completion.wc_flags != 0) {
      add_details(result, completion.wc_flags, completion.imm_data,
                  completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
      if ((completion.wc_flags & IBV_WC_GRH) != 0) result.source_qpn = completion.src_qp;
    }
    if (completion.status == IBV_WC_SUCCESS) note_message();
  } else {
    if (sends_.has_waiting() || unusual_) schedule();
    for (Request* earlier = &sends_.take_posted(); earlier != &request;
         earlier = &sends_.take_posted()) {
      finish(*earlier);
    }
  }
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return complete_failed(request, completion);
  finish(request);
}

void AsyncQp::complete_failed(Request& request, const ibv_wc& completion) noexcept {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed && restarting_ && is_open() && request.is_receive &&
      request.verdict == Status::closed) {
    const bool listed = request.extras != nullptr && !request.extras->sges.empty();
    taken_back_.push_back({request.wr_id(), listed ? std::span<const ibv_sge>(request.extras->sges)
                                                   : std::span<const ibv_sge>(
                                                         &request.sge, request.sge.length != 0)});
    return;
  }
  request.result = {.status = flushed ? request.verdict : Status::failed,
                    .wc_status = completion.status,
                    .vendor_err = completion.vendor_err};
  close_if_device_is_lost();
  if (keep_alive_.is_unanswered && completion.status == IBV_WC_RETRY_EXC_ERR)
    close("the peer has not answered a keep-alive");
  if (!flushed || !restarting_) close(describe(completion));
  finish(request);
}

// What is rare waits for the end of the turn, so that no callback runs inside the call that caused
// it.
void AsyncQp::attend() noexcept {
  const std::shared_ptr<AsyncQp> self = shared_from_this();
  while_scheduled_.reset();
  if (!is_open() && !sends_.has_posted() && !receives_.has_posted()) end_waiting();
  unusual_ = !is_open() || restarting_;
  for (Request* request : std::exchange(ended_, {})) finish(*request);
  while (!sleepers_.alone()) sleepers_.next().move_before(waking_);
  while (!waking_.alone()) {
    auto& sleeper = static_cast<StateChange&>(waking_.next());
    sleeper.unlink();
    sleeper.task.resume();
  }
}

}  // namespace manaq::async
