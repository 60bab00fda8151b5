#include "async/connections/cm_dispatcher.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "async/connections/cm_connection.hpp"
#include "async/connections/listen_queue.hpp"
#include "base/log.hpp"

namespace manaq::cm {
namespace {

constexpr Duration kBetweenTries = std::chrono::milliseconds(100);

}  // namespace

void CmDispatcher::ask(async::ReactorPool& reactor_pool, Step step, OnError refused) {
  reactor_pool.reactor(0).worker().submit(
      [&reactor_pool, step = std::move(step), refused = std::move(refused)](Worker&) {
        try {
          // With no dispatcher there is nothing to end, and only a beginning can be refused.
          if (reactor_pool.service() == nullptr && !refused) return;
          if (reactor_pool.service() == nullptr)
            reactor_pool.start(std::make_unique<CmDispatcher>(reactor_pool));
          step(static_cast<CmDispatcher&>(*reactor_pool.service()));
          reactor_pool.reactor(0).look_soon();
        } catch (...) {
          if (!refused) throw;
          refused(std::current_exception());
        }
      });
}

// For a beginning. After a loss of the device, that takes a new manager, which knows no old id.
Manager& CmDispatcher::manager() {
  const Context& context = reactor_pool_.reactor(0).context();
  if (manager_ && context_ == object_of(context).get()) return *manager_;
  while (std::optional<Event> event = manager_ ? manager_->poll(reactor_pool_.now()) : std::nullopt)
    on_event(std::move(*event));
  for (const auto& [id, cm_connection] : std::exchange(cm_connections_, {}))
    cm_connection->dispatcher.id.reset();
  manager_.emplace(reactor_pool_.device(), context);
  context_ = object_of(context).get();
  return *manager_;
}

bool CmDispatcher::waits_for_device() const noexcept {
  return object_of(reactor_pool_.device())->will_return() &&
         reactor_pool_.reactor(0).lacks_device();
}

void CmDispatcher::connect(const std::shared_ptr<CmConnection>& cm_connection, const Path& path,
                           const Offer& offer) {
  cm_connection->dispatcher.id = manager().connect(path, offer);
  cm_connections_.emplace(*cm_connection->dispatcher.id, cm_connection);
}

void CmDispatcher::answer(CmConnection& cm_connection, async::Reactor& owner, const Offer& offer) {
  cm_connection.dispatcher.owner = &owner;
  if (cm_connection.dispatcher.held)
    return cm_connection.tell(std::move(*cm_connection.dispatcher.held));
  if (cm_connection.dispatcher.id) manager_->accept(*cm_connection.dispatcher.id, offer);
}

void CmDispatcher::establish(const CmConnection& cm_connection) {
  if (cm_connection.dispatcher.id) manager_->establish(*cm_connection.dispatcher.id);
}

void CmDispatcher::disconnect(CmConnection& cm_connection, std::optional<Reason> rejection,
                              const std::vector<std::byte>& data) {
  const std::optional<Id> id = std::exchange(cm_connection.dispatcher.id, std::nullopt);
  if (!id) return;
  if (rejection) manager_->reject(*id, data, *rejection);
  manager_->release(*id);
  cm_connections_.erase(*id);
}

void CmDispatcher::open(const std::shared_ptr<ListenQueue>& listen_queue) {
  const ListenQueue::AcceptWaiter& waiter = listen_queue->waiter();
  const auto port = std::ranges::find_if(ports_, [&](const Port& open) {
    return open.space == waiter.space() && open.local.port == waiter.local.port &&
           open.local.address == waiter.local.address;
  });
  if (port == ports_.end()) {
    Port added{{}, waiter.local, waiter.space(), {listen_queue}};
    if (waits_for_device()) {
      next_try_ = reactor_pool_.now();
    } else {
      listen(added);
    }
    return ports_.push_back(std::move(added));
  }
  if (std::ranges::find(port->listen_queues, &listen_queue->reactor(), [](const auto& other) {
        return &other->reactor();
      }) != port->listen_queues.end()) {
    throw Error(std::errc::address_in_use, {.action = "listen on " + waiter.local.to_string(),
                                            .cause = "this worker already does"});
  }
  port->listen_queues.push_back(listen_queue);
  if (port->id) listen_queue->tell_open(port->local);
}

void CmDispatcher::listen(Port& port) {
  port.id = manager().listen(port.local, port.space, port.listen_queues.front()->waiter().backlog);
  port.local.port = manager_->local(*port.id).port;
  for (const auto& listen_queue : port.listen_queues) listen_queue->tell_open(port.local);
}

// The kernel may give the device its addresses only after a while.
void CmDispatcher::listen_again(Instant now) {
  next_try_ = now + kBetweenTries;
  if (waits_for_device()) return;
  for (Port& port : ports_) {
    try {
      if (!port.id) listen(port);
    } catch (const Error& error) {
      if (!std::exchange(has_complained_, true)) log::warning("trying again: {}", error.what());
    }
  }
  if (std::ranges::any_of(ports_, [](const Port& port) { return !port.id; })) return;
  next_try_ = Instant::max();
  has_complained_ = false;
}

void CmDispatcher::close(const ListenQueue& listen_queue) {
  std::erase_if(ports_, [&](Port& port) {
    std::erase_if(port.listen_queues, [&](const auto& one) { return one.get() == &listen_queue; });
    if (port.listen_queues.empty() && port.id) manager_->release(*port.id);
    return port.listen_queues.empty();
  });
}

bool CmDispatcher::poll(Instant now) {
  constexpr int kEventsPerPoll = 32;
  if (now >= next_try_) listen_again(now);
  for (int count = 0; count < kEventsPerPoll; ++count) {
    std::optional<Event> event = manager_ ? manager_->poll(now) : std::nullopt;
    if (!event) return count != 0;
    on_event(std::move(*event));
  }
  return true;
}

Instant CmDispatcher::arm() {
  return std::min(next_try_, (manager_ ? manager_->arm() : std::nullopt).value_or(Instant::max()));
}

void CmDispatcher::on_listener_failure(Port& port, const std::string& cause) {
  // The manager may hear of a removal before the device does.
  if (object_of(reactor_pool_.device())->will_return()) {
    manager_->release(*std::exchange(port.id, std::nullopt));
    context_ = nullptr;
    next_try_ = reactor_pool_.now() + kBetweenTries;
    return;
  }
  const Error lost(std::errc::no_such_device,
                   {.action = "listen on " + port.local.to_string(), .cause = cause});
  for (const auto& listen_queue : port.listen_queues)
    listen_queue->tell_failure(std::make_exception_ptr(lost));
}

void CmDispatcher::on_event(Event event) {
  CmEvent news{std::move(event)};
  const Id id = news.event.id;
  const bool is_request = news.event.type == Event::Type::request;
  if (is_request || news.event.type == Event::Type::reply)
    news.credits = async::CreditSource::take_from(news.event.offer);
  const auto port = std::ranges::find(ports_, is_request ? news.event.listener : id, &Port::id);
  if (is_request)
    return port != ports_.end() ? on_request(*port, std::move(news)) : manager_->release(id);
  if (port != ports_.end()) return on_listener_failure(*port, news.event.cause);
  const auto cm_connection = cm_connections_.find(id);
  if (cm_connection == cm_connections_.end()) return;
  if (news.event.type == Event::Type::reply) news.attributes = manager_->attributes(id);
  cm_connection->second->tell(std::move(news));
}

void CmDispatcher::on_request(Port& port, CmEvent news) {
  const Id id = news.event.id;
  const std::shared_ptr<ListenQueue> listen_queue = port.listen_queues.front();
  port.listen_queues.splice(port.listen_queues.end(), port.listen_queues,
                            port.listen_queues.begin());
  if (listen_queue->waiter().published) {
    manager_->accept(id, *listen_queue->waiter().published);
    return manager_->release(id);
  }
  news.attributes = manager_->attributes(id);
  const auto cm_connection = std::make_shared<CmConnection>(reactor_pool_, nullptr);
  cm_connection->dispatcher.id = id;
  cm_connection->dispatcher.listen_queue = listen_queue;
  cm_connections_.emplace(id, cm_connection);
  listen_queue->tell_request(std::make_unique<Incoming>(cm_connection, std::move(news)));
}

Counters CmDispatcher::counters() const {
  Counters counters;
  if (!manager_) return counters;
  for (const auto& [name, value] : manager_->counters()) counters["cm_" + name] = value;
  return counters;
}

}  // namespace manaq::cm
