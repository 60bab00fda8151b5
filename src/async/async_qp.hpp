#pragma once

#include <infiniband/verbs.h>

#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "async/completions.hpp"
#include "async/credits.hpp"
#include "async/inbox.hpp"
#include "async/operation_queue.hpp"
#include "async/reactor.hpp"
#include "base/opaque.hpp"
#include "manaq/async_queue_pair.hpp"

namespace manaq::async {

// What an AsyncQueuePair stands for. Once it closes, a task of its own keeps it until the device
// has let go of every request.
class AsyncQp final : public std::enable_shared_from_this<AsyncQp>, public Closable {
 public:
  // Who is at the other end of a connection.
  struct Ends {
    Endpoint local;
    Endpoint peer;
    std::vector<std::byte> private_data;
  };

  // It takes receives at once. A datagram socket, which is one with a `qkey`, also takes sends.
  static Task<std::shared_ptr<AsyncQp>> create(Reactor& reactor, QueuePairOptions options,
                                               InboxOptions inbox = {},
                                               std::optional<std::uint32_t> qkey = {});
  AsyncQp(Reactor& reactor, QueuePair qp, Completions::Booking booking, std::uint32_t qkey,
          std::unique_ptr<Inbox> inbox);

  // async_qp.cpp: the hot path.
  [[nodiscard]] Operation receive(const Payload& into);
  // `fill(posting, request)` completes a copy of `form`.
  template <class Fill>
  [[nodiscard]] Operation send(const Payload& from, const SendRequest& form, Fill fill);
  // Posts a request that is not the program's, now, unless there is no room. Its memory stays.
  template <class Callback>
  bool post_own(const SendRequest& posting, Callback callback) noexcept {
    Request* request = post_ahead(posting);
    if (request != nullptr) Operation(*request).then(callback);
    return request != nullptr;
  }
  // Has `post` called at the end of the turn.
  void schedule() noexcept;
  void post() noexcept;
  // A receive has succeeded.
  void note_message() noexcept {
    if (!posts_sends_ && on_early_message) [[unlikely]]
      std::exchange(on_early_message, {})();
  }
  [[nodiscard]] bool has_waiting_sends() const noexcept { return sends_.has_waiting(); }
  [[nodiscard]] bool has_inbox() const noexcept { return inbox_ != nullptr; }
  // Throws Error if there is none.
  [[nodiscard]] Inbox& inbox() const {
    if (inbox_ == nullptr) [[unlikely]]
      refuse_without_inbox();
    return *inbox_;
  }
  void complete(Request& request, const ibv_wc& completion) noexcept;

  // async_qp_life.cpp.
  // Runs commands on the queue pair, off the worker's thread. Throws Error if it has closed.
  Task<> configure(const std::function<void(QueuePair&)>& commands);
  [[nodiscard]] ibv_ece ece() const noexcept { return qp_ ? qp_->ece() : ibv_ece{}; }
  void set_ece(const ibv_ece& peer) {
    if (is_open()) qp_->set_ece(peer);
  }
  void allow_sends() noexcept;
  void keep_to(const CreditSource& source);
  void keep_alive(Duration period);
  void cancel(Request& request, Status verdict);
  // The task that awaits it has been cancelled.
  void cancel_for_task(Request& request);
  void close(std::string_view why) noexcept override;
  void expire() noexcept override { request_pool_ = nullptr; }
  void orphan() noexcept override;
  Task<> closed();

  void close_if_device_is_lost() noexcept override;
  [[nodiscard]] bool holds_device() const noexcept override { return !gone_; }
  [[nodiscard]] bool is_open() const noexcept { return why_closed_.empty(); }
  [[nodiscard]] const std::string& why_closed() const noexcept { return why_closed_; }
  [[nodiscard]] Reactor& reactor() const;
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] bool is_on(const driver::Device& device) const noexcept {
    return device_ == &device;
  }
  [[nodiscard]] std::uint32_t qkey() const noexcept { return qkey_; }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] QueuePairCounters counters() const noexcept;

  Ends ends;
  // For the connection manager: a message has come while sends are held; the device has stopped.
  std::function<void()> on_early_message;
  std::function<void()> on_stopped;

 private:
  friend class Reactor;

  // Suspends a task until `notify_change`, even while the worker stops. Once the queue pair is
  // closing, no cancel ends that: the task may be about to free what the device still has.
  class StateChange final : public detail::ListNode, detail::Cancellable {
   public:
    explicit StateChange(AsyncQp& queues) noexcept : queues_(queues) {}

    [[nodiscard]] static bool await_ready() noexcept { return false; }
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> sleeper) noexcept {
      task = sleeper;
      move_before(queues_.sleepers_);
      enter(detail::scope_of(sleeper));
    }
    void await_resume() const {
      if (leave() && !queues_.is_closing()) detail::throw_cancelled();
    }

    std::coroutine_handle<> task;

   private:
    void on_cancel() noexcept override {
      if (!queues_.is_closing()) queues_.notify_change();
    }

    AsyncQp& queues_;
  };

  // An empty WRITE now and then. It needs no key, and only the peer's device hears of it.
  struct KeepAlive final : detail::Deferred {
    explicit KeepAlive(AsyncQp& owner) noexcept : queues(owner) {}
    void start();
    void run() override;

    AsyncQp& queues;
    Duration period{};
    bool is_unanswered = false;
  };

  // Sets `list` to the request's own copy of the payload's SGEs.
  [[nodiscard]] Request& begin(const Payload& payload, std::span<const ibv_sge>& list);
  [[gnu::noinline]] static std::span<const ibv_sge> keep_list(Request& request,
                                                              const Payload& payload);
  [[nodiscard]] Operation enlist(Request& request) noexcept;
  [[gnu::cold, gnu::noinline]] void stay_while_scheduled() noexcept;
  [[nodiscard]] Request* post_ahead(SendRequest posting) noexcept;
  template <class Posting>
  void post(OperationQueue<Posting>& queue) noexcept;
  void finish(Request& request) noexcept;

  [[gnu::cold, gnu::noinline]] void complete_failed(Request& request,
                                                    const ibv_wc& completion) noexcept;
  [[gnu::cold, gnu::noinline]] void attend() noexcept;
  [[gnu::cold, gnu::noinline]] void end_later(Request& request, Status status) noexcept;
  [[gnu::cold, gnu::noinline]] void refuse_unheard(PostStatus status) noexcept;
  [[noreturn]] void refuse_more() const;
  [[noreturn]] static void refuse_without_inbox();
  [[noreturn]] static void refuse_with_inbox();
  void end_waiting() noexcept;
  [[nodiscard]] bool is_closing() const noexcept;
  void notify_change() noexcept;
  StateChange state_change() noexcept { return StateChange(*this); }
  static Task<> tear_down(std::shared_ptr<AsyncQp> self);
  static Task<> restart(std::shared_ptr<AsyncQp> self);
  Task<bool> stop_device();
  Task<> await_shared_receives();

  Reactor* reactor_;           // null once the worker is gone
  RequestPool* request_pool_;  // null once it takes no more operations
  AsyncQp* next_scheduled_ = nullptr;
  bool scheduled_ = false;
  bool sends_go_first_ = false;
  bool posts_sends_ = false;
  bool posts_receives_ = true;
  bool unusual_ = false;  // `attend` has something to do
  OperationQueue<SendRequest> sends_;
  OperationQueue<RecvRequest> receives_;
  std::unique_ptr<Inbox> inbox_;
  std::unique_ptr<SendCredits> credits_;  // if the peer has an inbox
  std::optional<QueuePair> qp_;
  const driver::Device* device_;  // which `qp_` keeps

  Completions::Booking booking_;
  std::uint32_t number_;
  std::uint32_t qkey_;
  QueuePairOptions options_;
  QueuePairCounters last_counters_;
  std::string why_closed_;
  bool restarting_ = false;
  bool gone_ = false;
  std::uint32_t configuring_ = 0;
  std::vector<Request*> ended_;          // with no word from the device
  std::vector<RecvRequest> taken_back_;  // by a restart, to be posted again
  KeepAlive keep_alive_{*this};
  detail::ListNode sleepers_;
  detail::ListNode waking_;
  std::shared_ptr<AsyncQp> while_scheduled_;  // of one that has closed
};

inline Request& AsyncQp::begin(const Payload& payload, std::span<const ibv_sge>& list) {
  if (request_pool_ == nullptr) [[unlikely]]
    refuse_more();
  reactor_->require_own_thread();
  Request& request = request_pool_->take();
  request.done = false;
  request.result = {.bytes = payload.sge_.length};
  request.queues = this;
  request.verdict = Status::closed;
  // A wider load would wait until the caller's stores have left the store buffer.
  request.sge.addr = payload.sge_.addr;
  request.sge.length = opaque(payload.sge_.length);
  request.sge.lkey = payload.sge_.lkey;
  if (payload.list_.index() == 0) [[likely]] {
    list = {&request.sge, payload.sge_.length != 0 ? 1U : 0U};
    request.memory = payload.block_.get();
    if (request.memory != nullptr) ++request.memory->users;
  } else {
    list = keep_list(request, payload);
  }
  return request;
}

inline void AsyncQp::schedule() noexcept {
  if (!std::exchange(scheduled_, true)) reactor_->schedule(*this);
}

inline Operation AsyncQp::enlist(Request& request) noexcept {
  if (!scheduled_) {
    if (gone_) [[unlikely]]
      stay_while_scheduled();
    schedule();
  }
  request.users = 1;  // until it completes
  return Operation(request);
}

template <class Fill>
Operation AsyncQp::send(const Payload& from, const SendRequest& form, Fill fill) {
  sends_.make_room();
  std::span<const ibv_sge> list;
  Request& request = begin(from, list);
  SendRequest& posting = sends_.stage(form);
  fill(posting, request);
  posting.wr_id = request.wr_id();
  posting.sges = list;
  request.is_receive = false;
  sends_go_first_ = !receives_.has_waiting();
  return enlist(request);
}

inline Reactor& AsyncQp::reactor() const {
  if (reactor_ == nullptr) [[unlikely]]
    Reactor::refuse_after_end();
  return *reactor_;
}

inline void Reactor::schedule(AsyncQp& queues) noexcept {
  queues.next_scheduled_ = nullptr;
  *std::exchange(scheduled_end_, &queues.next_scheduled_) = &queues;
}

}  // namespace manaq::async
