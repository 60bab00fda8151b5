#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "manaq/connection_manager.hpp"
#include "verbs/cm/id.hpp"
#include "verbs/stack.hpp"

namespace manaq::verbs {

// Joins the program's ids to the connection manager, and turns its events into theirs.
class UcmaBridge final : BackgroundWork {
 public:
  // Opens the device on first use. Throws Error.
  static UcmaBridge& open();

  [[nodiscard]] Stack& stack() const noexcept { return stack_; }
  // Its lock guards the ids. Throws Error in a forked child.
  [[nodiscard]] Shard& shard() const {
    stack_.tag().require_own();
    return shard_;
  }
  [[nodiscard]] ibv_context* verbs() const noexcept { return verbs_; }
  [[nodiscard]] ibv_pd* default_pd() const noexcept { return default_pd_; }

  // Holds the lock, and then lets the manager's timers start.
  class Session : manaq::Immovable {
   public:
    explicit Session(UcmaBridge& bridge) : bridge_(bridge), lock_(bridge.shard()) {}
    ~Session() { bridge_.shard_.wake(); }
    [[nodiscard]] cm::Manager& manager() const noexcept { return bridge_.manager_; }

   private:
    UcmaBridge& bridge_;
    std::scoped_lock<Shard> lock_;
  };

  // Returns once the manager's messages have left, since the program may then end with `_exit`.
  void await_sent();

  // The rest need the lock.
  void bind(Id& id, Endpoint local);
  void listen(Id& id, std::uint32_t backlog);
  // Ends in an event.
  void resolve(Id& id, const Endpoint& peer);
  void request(Id& id);
  void note_hang_up(Id& id);
  void attach(Id& id, cm::Id handle);
  // No event names the id after this.
  void detach(Id& id);

 private:
  using Port = std::pair<rdma_port_space, std::uint16_t>;

  UcmaBridge(Stack& stack, ibv_context* verbs, ibv_pd* default_pd);
  std::optional<Time> attend() override;
  void leave() override;
  void release(Id& id);
  [[nodiscard]] bool will_request_again(Id& id, const cm::Event& refusal);
  void on_timer(Id& id);
  void on_request(const Id& first, const cm::Event& event);
  void on_event(Id& id, const cm::Event& event);
  void begin_time_wait(Id& id);

  // binding.cpp
  // The device's first address of that family.
  [[nodiscard]] std::optional<IpAddress> own_address_like(const IpAddress& other) const;
  [[nodiscard]] bool owns(const IpAddress& address) const;
  [[nodiscard]] bool has_automatic_addresses() const noexcept;
  [[nodiscard]] bool stands_for_host(const IpAddress& address) const;
  [[nodiscard]] std::vector<Id*> listeners_beside(const Id& id) const;
  [[nodiscard]] Id* listener_for(const Id& first, const cm::Event& request) const;
  [[nodiscard]] std::uint16_t free_port(const Id& id, const IpAddress& like);
  [[nodiscard]] bool is_held_elsewhere(const Id& id, const Endpoint& local) const;

  // resolving.cpp
  [[nodiscard]] bool means_host(rdma_port_space space, const Endpoint& peer) const;
  void aim(Id& id);
  void on_resolution(Id& id, const cm::Event& event);

  Stack& stack_;
  Shard& shard_ = stack_.shards().first();
  ibv_context* verbs_;
  ibv_pd* default_pd_;
  cm::Manager manager_;
  std::map<cm::Id, Id*> ids_;
  std::multimap<Port, Id*> ports_;
  TimerQueue postponed_;  // the ids that are to ask again, or are in time-wait
  std::uint16_t last_port_;
};

}  // namespace manaq::verbs
