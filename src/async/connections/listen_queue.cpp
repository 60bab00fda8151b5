#include "async/connections/listen_queue.hpp"

#include <utility>

namespace manaq::cm {

std::shared_ptr<ListenQueue> ListenQueue::open(async::Reactor& reactor,
                                               const AcceptWaiter& waiter) {
  reactor.require_own_thread();
  reactor.require_running("listen");
  auto listen_queue = std::make_shared<ListenQueue>(reactor, waiter);
  CmDispatcher::ask(
      reactor.reactor_pool(),
      [listen_queue](CmDispatcher& cm_dispatcher) { cm_dispatcher.open(listen_queue); },
      [listen_queue](const std::exception_ptr& failure) { listen_queue->tell_failure(failure); });
  reactor.admit(*listen_queue);
  return listen_queue;
}

template <class Change>
void ListenQueue::tell(Change change) {
  reactor_.worker().submit(
      [self = shared_from_this(), change = std::move(change)](Worker&) mutable {
        if (!self->closed_) change();
        self->changed_.notify_all();
      });
}

void ListenQueue::tell_open(const Endpoint& local) {
  tell([this, local] { local_ = local; });
}

void ListenQueue::tell_request(std::unique_ptr<Incoming> incoming) {
  tell(
      [this, request = std::move(incoming)]() mutable { requests_.push_back(std::move(request)); });
}

void ListenQueue::tell_withdrawn(std::shared_ptr<CmConnection> cm_connection) {
  tell([this, gone = std::move(cm_connection)] {
    std::erase_if(requests_, [&](const auto& request) { return request->cm_connection == gone; });
  });
}

void ListenQueue::tell_failure(const std::exception_ptr& failure) {
  tell([this, failure] { failure_ = failure; });
}

Task<Endpoint> ListenQueue::local(std::shared_ptr<ListenQueue> self) {
  while (!self->local_ && !self->failure_) co_await self->changed_.wait();
  if (self->failure_) std::rethrow_exception(self->failure_);
  co_return *self->local_;
}

Task<ConnectionRequest> ListenQueue::next_request(std::shared_ptr<ListenQueue> self) {
  while (self->requests_.empty() && !self->failure_) co_await self->changed_.wait();
  if (self->failure_) std::rethrow_exception(self->failure_);
  detail::throw_if_cancelled(co_await detail::CurrentScope());
  ConnectionRequest request(std::move(self->requests_.front()));
  self->requests_.pop_front();
  co_return request;
}

void ListenQueue::close(std::string_view why) noexcept {
  if (std::exchange(closed_, true)) return;
  reactor_.require_own_thread();
  unlink();
  failure_ = std::make_exception_ptr(
      Error(std::errc::operation_canceled,
            {.action = "listen on " + waiter_.local.to_string(), .cause = std::string(why)}));
  requests_.clear();
  changed_.notify_all();
  CmDispatcher::ask(
      reactor_.reactor_pool(),
      [self = shared_from_this()](CmDispatcher& cm_dispatcher) { cm_dispatcher.close(*self); });
}

}  // namespace manaq::cm
