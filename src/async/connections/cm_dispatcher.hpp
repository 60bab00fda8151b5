#pragma once

#include <infiniband/verbs.h>

#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "async/credits.hpp"
#include "async/reactor_pool.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

class ListenQueue;
class CmConnection;

// What the dispatcher tells a worker.
struct CmEvent {
  Event event = {};
  ibv_qp_attr attributes = {};                      // with a request or a reply
  std::exception_ptr failure = {};                  // instead of an event
  std::optional<async::CreditSource> credits = {};  // if the peer has an inbox
};

// The connection manager of a runtime. It runs on the first worker, and passes each event on to the
// worker whose connection or listener it is about.
class CmDispatcher final : public async::Service {
 public:
  using Step = std::function<void(CmDispatcher&)>;
  using OnError = std::function<void(const std::exception_ptr&)>;

  // From any thread: has the first worker take the step, and call `refused` with what that throws.
  static void ask(async::ReactorPool& reactor_pool, Step step, OnError refused = {});

  explicit CmDispatcher(async::ReactorPool& reactor_pool) noexcept : reactor_pool_(reactor_pool) {}

  void connect(const std::shared_ptr<CmConnection>& cm_connection, const Path& path,
               const Offer& offer);
  void answer(CmConnection& cm_connection, async::Reactor& owner, const Offer& offer);
  void establish(const CmConnection& cm_connection);
  void disconnect(CmConnection& cm_connection, std::optional<Reason> rejection,
                  const std::vector<std::byte>& data);
  void open(const std::shared_ptr<ListenQueue>& listen_queue);
  void close(const ListenQueue& listen_queue);

  bool poll(Instant now) override;
  [[nodiscard]] Instant arm() override;
  [[nodiscard]] bool busy() const noexcept override { return manager_ && manager_->busy(); }
  [[nodiscard]] Counters counters() const override;

 private:
  struct Port {
    std::optional<Id> id;  // none while the device is away
    Endpoint local;
    PortSpace space;
    std::list<std::shared_ptr<ListenQueue>> listen_queues;  // the first is next
  };

  [[nodiscard]] Manager& manager();
  [[nodiscard]] bool waits_for_device() const noexcept;
  void listen(Port& port);
  void listen_again(Instant now);
  void on_event(Event event);
  void on_listener_failure(Port& port, const std::string& cause);
  void on_request(Port& port, CmEvent news);

  async::ReactorPool& reactor_pool_;
  std::optional<Manager> manager_;
  const driver::Context* context_ = nullptr;  // the manager's, which keeps it
  Instant next_try_ = Instant::max();         // for the ports that have no id
  bool has_complained_ = false;
  std::list<Port> ports_;
  std::unordered_map<Id, std::shared_ptr<CmConnection>> cm_connections_;
};

}  // namespace manaq::cm
