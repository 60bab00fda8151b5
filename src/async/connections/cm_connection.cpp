#include "async/connections/cm_connection.hpp"

#include <algorithm>
#include <utility>

#include "async/connections/listen_queue.hpp"
#include "base/fail.hpp"
#include "base/scope_exit.hpp"

namespace manaq {

Rejection::Rejection(const Text& text, cm::Reason reason, std::span<const std::byte> private_data)
    : Error(std::errc::connection_refused, text), reason_(reason) {
  std::ranges::copy(private_data.first(std::min(private_data.size(), data_.size())), data_.begin());
}

namespace cm {
namespace {

[[noreturn]] void fail_to_dial(const std::string& action, const Event& event) {
  const Error::Text text{.action = action, .cause = event.cause};
  switch (event.type) {
    case Event::Type::rejected: throw Rejection(text, event.reason, event.offer.private_data);
    case Event::Type::no_route: throw Error(std::errc::host_unreachable, text);
    case Event::Type::timed_out: throw Error(std::errc::timed_out, text);
    case Event::Type::failed: throw Error(std::errc::no_such_device, text);
    default: throw Error(std::errc::connection_reset, text);
  }
}

}  // namespace

CmConnection::CmConnection(async::ReactorPool& reactor_pool, async::Reactor* owner)
    : dispatcher{owner}, reactor_pool_(reactor_pool.while_open()) {}

void CmConnection::tell(CmEvent news) {
  if (dispatcher.owner == nullptr) {
    dispatcher.held = std::move(news);
    if (const std::shared_ptr<ListenQueue> listen_queue = dispatcher.listen_queue.lock())
      listen_queue->tell_withdrawn(shared_from_this());
    return;
  }
  dispatcher.owner->worker().submit([self = shared_from_this(), news = std::move(news)](
                                        Worker&) mutable { self->hear(std::move(news)); });
}

CmDispatcher::OnError CmConnection::passing_on() {
  return [self = shared_from_this()](const std::exception_ptr& failure) {
    self->tell({.failure = failure});
  };
}

void CmConnection::hear(CmEvent news) {
  if (dialling_ != nullptr && !answer_) {
    answer_ = std::move(news);
    return dialling_->notify_all();
  }
  const std::shared_ptr<async::AsyncQp> queues = queues_.lock();
  if (queues == nullptr) return;
  if (news.failure) return queues->close(async::what(news.failure));
  if (news.event.type == Event::Type::established) return queues->allow_sends();
  queues->close(news.event.cause.empty() ? "the peer has closed it" : news.event.cause);
}

Task<CmEvent> CmConnection::connect(async::Reactor& reactor, const Path& path, const Offer& offer,
                                    Instant deadline) {
  const std::string action =
      (path.space == PortSpace::tcp ? "connect to " : "look up ") + path.peer.to_string();
  reactor.require_running(action);
  Condition answered(reactor.worker());
  const ScopeExit waiting([this] { dialling_ = nullptr; });
  dialling_ = &answered;
  CmDispatcher::ask(
      reactor.reactor_pool(),
      [self = shared_from_this(), path, offer](CmDispatcher& cm_dispatcher) {
        cm_dispatcher.connect(self, path, offer);
      },
      passing_on());
  co_await answered.wait(deadline);

  if (!answer_) {
    throw Error(std::errc::timed_out,
                {.action = action,
                 .cause = "it has not answered in the time given",
                 .remedy = "check that its program runs and accepts, or allow more time"});
  }
  if (answer_->failure) std::rethrow_exception(answer_->failure);
  const Event::Type type = answer_->event.type;
  if (type != Event::Type::reply && type != Event::Type::established)
    fail_to_dial(action, answer_->event);
  co_return std::move(*answer_);
}

void CmConnection::tie(const std::shared_ptr<async::AsyncQp>& queues) {
  queues_ = queues;
  queues->on_stopped = [self = shared_from_this()] { self->disconnect(); };
}

void CmConnection::answer(async::Reactor& reactor, const Offer& offer) {
  CmDispatcher::ask(
      reactor.reactor_pool(),
      [self = shared_from_this(), &reactor, offer](CmDispatcher& cm_dispatcher) {
        cm_dispatcher.answer(*self, reactor, offer);
      },
      passing_on());
}

void CmConnection::establish() {
  CmDispatcher::ask(
      *reactor_pool_.lock(),
      [self = shared_from_this()](CmDispatcher& cm_dispatcher) { cm_dispatcher.establish(*self); },
      passing_on());
}

void CmConnection::disconnect(std::optional<Reason> rejection,
                              std::vector<std::byte> data) noexcept {
  const std::shared_ptr<async::ReactorPool> reactor_pool = reactor_pool_.lock();
  if (reactor_pool == nullptr) return;
  CmDispatcher::ask(*reactor_pool, [self = shared_from_this(), rejection,
                                    data = std::move(data)](CmDispatcher& cm_dispatcher) {
    cm_dispatcher.disconnect(*self, rejection, data);
  });
}

}  // namespace cm
}  // namespace manaq
