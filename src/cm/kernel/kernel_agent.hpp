#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/service_thread.hpp"
#include "cm/kernel/cm_file.hpp"
#include "cm/provider.hpp"
#include "cm/timers.hpp"
#include "driver/objects/context.hpp"
#include "driver/uverbs/control_plane.hpp"

namespace manaq::cm {

// The connection manager of a function whose QP 1 is the kernel's.
class KernelAgent final : public Provider {
 public:
  KernelAgent(std::shared_ptr<driver::Context> context, driver::uverbs::KernelControlPlane& control,
              const Options& options);

  // kernel_agent.cpp: what the program asks for.
  [[nodiscard]] Id listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                          IpVersions versions) override;
  [[nodiscard]] Id resolve(const IpAddress& local, const IpAddress& peer) override;
  [[nodiscard]] Id connect(Path path, const Offer& offer) override;
  [[nodiscard]] std::optional<IpAddress> find_listener(const Endpoint& where,
                                                       PortSpace space) const override;
  [[nodiscard]] ibv_qp_attr attributes(Id id) override;
  [[nodiscard]] Endpoint local(Id id) override;
  void accept(Id id, const Offer& offer) override;
  void reject(Id id, std::span<const std::byte> data, Reason reason) override;
  void establish(Id id) override;
  void disconnect(Id id) override;
  void release(Id id) override;

  // kernel_events.cpp: what the kernel says, and the timers.
  [[nodiscard]] std::optional<Event> poll(Instant now) override;
  [[nodiscard]] std::optional<Instant> arm() noexcept override;
  [[nodiscard]] bool busy() const noexcept override;
  [[nodiscard]] bool sending() const noexcept override { return false; }
  [[nodiscard]] Counters counters() const override;

 private:
  // With what each waits for.
  enum class State : std::uint8_t {
    queued,            // fewer handshakes
    requesting,        // the route, and then the reply
    request_held,      // room in the backlog
    request_received,  // the program's accept
    reply_sent,        // an RTU
    reply_received,    // the program's establish
    established,
    closing,  // a DREP
    closed,   // the program's release; the kernel's id is gone
  };
  struct Connection {
    Id id;
    CmFile::Handle handle;
    State state;
    Endpoint local;
    Endpoint peer;
    Id listener = {};  // none if this end has made the request
    Offer own = {};
    Offer theirs = {};
    std::optional<ibv_qp_attr> settled = {};  // once the peer has spoken
    bool known = false;                       // the program has been given the id
    bool only_resolves = false;
    bool released = false;
    bool overtaken = false;  // an event tells of its end
  };
  struct Listener {
    CmFile::Handle handle;
    Endpoint local;
    std::uint32_t backlog;
    std::set<Id> undecided = {};
    std::set<Id> held = {};
  };

  // kernel_agent.cpp
  [[nodiscard]] driver::Device& device() const noexcept { return context_->device(); }
  void require_working(const std::string& action, PortSpace space) const;
  void require(CmFile::Refusal refusal, CmFile::Handle handle, const std::string& action) const;
  [[nodiscard]] Endpoint bind(CmFile::Handle handle, const Endpoint& local, IpVersions versions,
                              const std::string& action) const;
  [[nodiscard]] Connection& held(Id id, std::string_view action);
  void hang_up(Connection& connection);
  void release(Listener& listener);

  // kernel_events.cpp
  void enter(Connection& connection, State state);
  void start_handshakes();
  void tell(Connection& connection, Event::Type type, std::string cause = {},
            Reason reason = Reason::none);
  void end(Connection& connection, Event::Type type, std::string cause = {},
           Reason reason = Reason::none);
  void on_event(CmFile::Event event);
  void on_event(Connection& connection, CmFile::Event event);
  void on_request(Id listener_id, CmFile::Event event);
  void on_reply(Connection& connection, Offer offer);
  void on_timer(Connection& connection);
  void on_no_route(Connection& connection, std::errc why);
  void fail(std::string cause);
  [[nodiscard]] Offer within_limits(Offer offer) const noexcept;
  [[nodiscard]] std::uint32_t resolve_milliseconds() const noexcept;
  void watch(const EventFd& stop) noexcept;

  std::shared_ptr<driver::Context> context_;
  std::uint64_t node_guid_;
  Duration answer_timeout_;
  CmFile file_;
  std::uint64_t last_id_ = 0;
  std::map<Id, Listener> listeners_;
  std::map<Id, Connection> connections_;
  std::set<Id> queued_;
  std::set<Id> requesting_;
  KeyedTimers<Id> timers_;
  std::deque<Event> events_;
  Instant now_;
  std::string failure_;  // empty while the device works

  // So that a poll makes no system call while nothing happens.
  std::atomic<bool> has_news_ = true;
  driver::Wakeup news_;
  std::optional<ServiceThread> watcher_;
};

}  // namespace manaq::cm
