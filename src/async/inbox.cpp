#include "async/inbox.hpp"

#include <endian.h>

#include <atomic>
#include <bit>
#include <chrono>

#include "async/async_qp.hpp"
#include "base/bytes.hpp"
#include "base/log.hpp"
#include "manaq/shortage.hpp"

namespace manaq {
namespace async {
namespace {

constexpr Duration kLongestOverfull = std::chrono::seconds(1);

}  // namespace

Inbox::Inbox(Reactor& reactor, std::shared_ptr<ReceivePool> pool, std::uint32_t depth)
    : window_(pool->is_shared() && pool->queue() == nullptr ? 1 : depth),
      depth_(depth),
      is_shared_(pool->is_shared()),
      uses_shared_queue_(pool->queue() != nullptr),
      pool_(std::move(pool)),
      word_(reactor.pool().take(sizeof(CreditWord))) {
  publish(window_);
}

Inbox::~Inbox() {
  while (oldest_ != nullptr) pool_->give_back(*std::exchange(oldest_, oldest_->next));
}

void Inbox::register_word(const ProtectionDomain& domain) {
  const std::span<std::byte> word = word_.bytes();
  word_region_.emplace(domain, word, IBV_ACCESS_REMOTE_READ, address_of(word.data()) % kPageBytes);
}

void Inbox::attach(AsyncQp& queues) {
  queues_ = &queues;
  if (uses_shared_queue_) pool_->add(queues.number(), *this);
  ask_for_refill();
}

inline void Inbox::ask_for_refill() noexcept {
  needs_refill_ = true;
  queues_->schedule();
}

Inbox* Inbox::complete(const ibv_wc& completion) noexcept {
  Receive& receive = Receive::named(completion.wr_id);
  Inbox* inbox = receive.inbox;
  if (inbox != nullptr) {
    --inbox->posted_;
  } else if (inbox = receive.pool->claim(receive, completion.qp_num); inbox == nullptr) {
    return nullptr;
  }
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    inbox->on_failure(receive, completion);
    return nullptr;
  }
  receive.bytes = completion.byte_len;
  receive.flags = static_cast<std::uint16_t>(completion.wc_flags);
  if (completion.wc_flags != 0) [[unlikely]] {
    receive.immediate = completion.imm_data;
    receive.written = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  }
  receive.next = nullptr;
  *std::exchange(inbox->end_, &receive.next) = &receive;
  ++inbox->unread_;
  if (inbox->uses_shared_queue_) inbox->note_shared_arrival();
  inbox->queues_->note_message();
  return inbox;
}

void Inbox::on_failure(Receive& receive, const ibv_wc& completion) noexcept {
  pool_->give_back(receive);
  ask_for_refill();
  queues_->close_if_device_is_lost();
  if (!queues_->is_open()) return;
  queues_->close(completion.status == IBV_WC_LOC_LEN_ERR
                     ? fmt::format("a message was longer than the inbox's {} message_bytes",
                                   pool_->options().message_bytes)
                     : describe(completion));
}

void Inbox::note_shared_arrival() noexcept {
  ask_for_refill();
  if (withheld() == 0) [[likely]]
    return;
  pool_->withhold();
  Reactor& reactor = queues_->reactor();
  if (withheld() == 1) reactor.timers().set(*this, reactor.now() + kLongestOverfull);
}

// Only a peer that ignores its credits, as any but manaq's workers does, can bring this about.
void Inbox::run() {
  if (withheld() == 0) return;
  Reactor& reactor = queues_->reactor();
  if (!pool_->is_mostly_withheld())
    return reactor.timers().set(*this, reactor.now() + kLongestOverfull);
  constexpr const char* kWhy =
      "its peer sends faster than messages are taken, and has used up the shared receives";
  log::warning("closing QP {}: {}", queues_->number(), kWhy);
  queues_->close(kWhy);
}

void Inbox::resume_waiters() noexcept {
  while (has_answer() && !waiters_.alone()) {
    auto& waiter = static_cast<NextMessage&>(waiters_.next());
    waiter.unlink();
    waiter.disarm();
    waiter.task_.resume();
  }
}

void Inbox::note_shared_taking() noexcept {
  if (!uses_shared_queue_) {
    window_ = pool_->adjust(window_, depth_);
  } else if (withheld() != 0) {
    pool_->release(1);
  }
}

inline InboxMessage Inbox::take() noexcept {
  InboxMessage message;
  if (oldest_ == nullptr) [[unlikely]] {
    message.status = Status::closed;
    return message;
  }
  Receive& receive = *std::exchange(oldest_, oldest_->next);
  if (oldest_ == nullptr) end_ = &oldest_;
  message.bytes = receive.bytes;
  if (receive.flags != 0) [[unlikely]]
    add_details(message, receive.flags, receive.immediate, receive.written);
  Pool::share_start(message.buffer, receive.buffer, message.written ? 0 : receive.bytes);
  pool_->give_back(receive);
  if (!is_finished_) [[likely]] {
    if (is_shared_) note_shared_taking();
    ask_for_refill();
  }
  --unread_;
  ++taken_;
  return message;
}

void Inbox::post_due(QueuePair* qp) noexcept try {
  needs_refill_ = false;
  if (uses_shared_queue_) {
    pool_->refill();
    return publish(taken_ + window_);
  }
  if (qp == nullptr || posted_ + unread_ >= window_) return;
  std::uint32_t due = window_ - unread_ - posted_;
  const ScopeExit count([&] { posted_ = window_ - unread_ - due; });
  pool_->post(*qp, this, due);
  publish(taken_ + window_);
} catch (const std::exception& error) {
  queues_->close("its inbox has found no buffer: " + describe(error));
}

void Inbox::publish(std::uint32_t limit) const noexcept {
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(word_.bytes().data()))
      .store(std::bit_cast<std::uint64_t>(CreditWord{htobe32(limit), htobe32(window_)}),
             std::memory_order_release);
}

void Inbox::finish() noexcept {
  is_finished_ = true;
  disarm();
  unlink();
  if (uses_shared_queue_) {
    pool_->remove(queues_->number());
    pool_->release(withheld());
    ask_for_refill();
  } else if (is_shared_) {
    pool_->take_back(window_);
  }
  resume_waiters();
}

}  // namespace async

bool NextMessage::suspend(std::coroutine_handle<> task, bool is_cancelled) {
  if (inbox_->has_answer() && !is_cancelled) return false;
  async::Reactor& reactor = inbox_->queues_->reactor();
  reactor.require_own_thread();
  task_ = task;
  if (limit_ != Duration::max()) [[unlikely]]
    reactor.timers().set(*this, later(reactor.now(), limit_));
  move_before(inbox_->waiters_);
  return true;
}

[[gnu::flatten]] InboxMessage NextMessage::await_resume() {
  const bool is_cancelled = leave();
  if (inbox_ != nullptr) [[likely]]
    return inbox_->take();
  if (is_cancelled) detail::throw_cancelled();
  return {{.status = Status::timed_out}};
}

void NextMessage::run() {
  inbox_ = nullptr;
  task_.resume();
}

void NextMessage::on_cancel() noexcept {
  disarm();
  scope()->reactor->soon(*this);
}

NextMessage::operator Task<InboxMessage>() && {
  const auto next = [](std::shared_ptr<async::AsyncQp> queues,
                       Duration limit) -> Task<InboxMessage> {
    InboxMessage message = co_await NextMessage(queues->inbox(), limit);
    message.check();
    co_return message;
  };
  return next(inbox_->queues_->shared_from_this(), limit_);
}

}  // namespace manaq
