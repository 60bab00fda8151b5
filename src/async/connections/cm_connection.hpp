#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "async/async_qp.hpp"
#include "async/connections/cm_dispatcher.hpp"
#include "base/immovable.hpp"

namespace manaq::cm {

// One connection or look-up, between the dispatcher and the worker that owns it.
class CmConnection : public std::enable_shared_from_this<CmConnection>, Immovable {
 public:
  // A request that has come in has no owner yet.
  CmConnection(async::ReactorPool& reactor_pool, async::Reactor* owner);

  // For the dispatcher's thread.
  struct {
    async::Reactor* owner;
    std::optional<Id> id = {};
    std::optional<CmEvent> held = {};              // for an owner to come
    std::weak_ptr<ListenQueue> listen_queue = {};  // where it waits for one
  } dispatcher;
  void tell(CmEvent news);

  // For the owner's thread. `connect` throws Error unless the peer says yes in time.
  Task<CmEvent> connect(async::Reactor& reactor, const Path& path, const Offer& offer,
                        Instant deadline);
  // From now on the queue pair closes when the connection does, and the other way round.
  void tie(const std::shared_ptr<async::AsyncQp>& queues);
  void answer(async::Reactor& reactor, const Offer& offer);
  void establish();

  // For any thread.
  void disconnect(std::optional<Reason> rejection = {}, std::vector<std::byte> data = {}) noexcept;

 private:
  void hear(CmEvent news);
  [[nodiscard]] CmDispatcher::OnError passing_on();

  std::weak_ptr<async::ReactorPool> reactor_pool_;
  std::weak_ptr<async::AsyncQp> queues_;
  std::optional<CmEvent> answer_;
  Condition* dialling_ = nullptr;
};

// A request that nobody has answered. Destroying it rejects it.
struct Incoming : Immovable {
  Incoming(std::shared_ptr<CmConnection> its_cm_connection, CmEvent its_news) noexcept
      : cm_connection(std::move(its_cm_connection)), news(std::move(its_news)) {}
  ~Incoming() {
    if (cm_connection != nullptr) cm_connection->disconnect();
  }

  std::shared_ptr<CmConnection> cm_connection;
  CmEvent news;
};

}  // namespace manaq::cm
