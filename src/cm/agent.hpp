#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "cm/connection.hpp"
#include "cm/mad_queue.hpp"
#include "cm/messages.hpp"
#include "cm/path_finder.hpp"
#include "cm/ports.hpp"
#include "cm/provider.hpp"
#include "cm/rules.hpp"
#include "cm/timers.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// The connection manager of a function whose QP 1 is ours.
class Agent final : public Provider {
 public:
  Agent(const Device& device, const Context& context, const Options& options);

  // agent_calls.cpp
  [[nodiscard]] Id listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                          IpVersions versions) override;
  [[nodiscard]] Id resolve(const IpAddress& local, const IpAddress& peer) override;
  [[nodiscard]] Id connect(Path path, const Offer& offer) override;
  [[nodiscard]] std::optional<IpAddress> find_listener(const Endpoint& where,
                                                       PortSpace space) const override;
  [[nodiscard]] ibv_qp_attr attributes(Id id) override;
  [[nodiscard]] Endpoint local(Id id) override;
  void accept(Id id, const Offer& offer) override;
  void reject(Id id, PrivateData data, Reason reason) override;
  void establish(Id id) override;
  void disconnect(Id id) override;
  void release(Id id) override;

  // agent.cpp
  [[nodiscard]] std::optional<Event> poll(Instant now) override;
  [[nodiscard]] std::optional<Instant> arm() noexcept override;
  [[nodiscard]] bool busy() const noexcept override;
  [[nodiscard]] bool sending() const noexcept override { return failure_.empty() && mads_.busy(); }
  [[nodiscard]] Counters counters() const override;

 private:
  // What tells a request's duplicates, and what tells a stale connection. Adapters may share a
  // GUID, so the address is part of both.
  using RequestKey = std::tuple<IpAddress, PortSpace, wire::Guid, wire::CommId>;
  using PeerQp = std::tuple<IpAddress, wire::Guid, std::uint32_t>;
  // One of the device's queue pairs, as the peer at that address knows it.
  using OwnQp = std::pair<IpAddress, std::uint32_t>;

  [[nodiscard]] static RequestKey request_key(const Connection& connection) noexcept {
    const EndInfo& peer = connection.peer;
    return {peer.endpoint.address, connection.space, peer.guid, peer.id};
  }
  [[nodiscard]] static PeerQp peer_qp(const Connection& connection) noexcept {
    return {connection.peer.endpoint.address, connection.peer.guid, connection.peer.offer.qpn};
  }
  [[nodiscard]] static OwnQp own_qp(const Connection& connection) noexcept {
    return {connection.peer.endpoint.address, connection.own.offer.qpn};
  }

  // agent.cpp: the table of connections, and the events.
  [[nodiscard]] Id next_id() noexcept { return Id{++last_id_}; }
  void renew_comm_id(Connection& connection);
  Connection& add(Connection connection);
  [[nodiscard]] Connection* find(Id id) noexcept;
  [[nodiscard]] Connection* find(wire::CommId id) noexcept;
  void enter(Connection& connection, State state) noexcept;
  void forget_if_done(Connection& connection) noexcept;
  void tell(Connection& connection, Event::Type type, std::string cause = {},
            Reason reason = Reason::none);
  [[nodiscard]] std::optional<Event> take_event();
  void work(bool has_mail);
  [[nodiscard]] bool is_broken() const noexcept;
  void fail();
  [[nodiscard]] bool shares_addresses() const noexcept {
    return local_link_ != nullptr && local_link_->host_interface();
  }
  [[nodiscard]] bool is_on_this_host(const IpAddress& peer) const noexcept {
    return device_->link_is_local() || device_->routing().owns(peer);
  }
  [[nodiscard]] bus::LocalLink::PeerId process_of(const Connection& connection) const noexcept;
  void end_orphans();
  [[nodiscard]] std::uint16_t pkey_at(std::uint16_t index) const;

  // agent_calls.cpp
  [[nodiscard]] Connection& held(Id id, std::string_view action);
  void require_working(const std::string& action) const;
  void release(Listener& listener);

  // agent_exchanges.cpp: messages that wait for an answer, and the ways to end.
  void route(Connection& connection);
  void on_route(Connection& connection, std::optional<MacAddress> mac);
  void request(Connection& connection);
  [[nodiscard]] bool requests_again(Connection& connection, Reason reason);
  void begin_exchange(Connection& connection, State state, const wire::Mad& message);
  void end_exchange(Connection& connection) noexcept;
  [[nodiscard]] Window& window_of(State state) noexcept;
  void transmit(Connection& connection);
  void flush();
  void on_timer(Connection& connection);
  void give_up(Connection& connection);
  void abandon(Connection& connection, Reason reason = Reason::consumer);
  void finish(Connection& connection, const std::optional<wire::Mad>& last_word = {});
  void interrupt(Connection& connection, Event::Type type, std::string cause = {},
                 Reason reason = Reason::none);
  void end_time_wait(Connection& connection) noexcept;

  // agent_requests.cpp: REQ and REP, and their SIDR forms.
  void on_request(const AddressedMad& received);
  void on_repeated_request(Connection& connection);
  void on_rep(const AddressedMad& received);
  void on_repeated_rep(Connection& connection, const AddressedMad& received);
  void on_sidr_rep(const AddressedMad& received);
  [[nodiscard]] bool ends_stale_connection(const Connection& newcomer);
  void acknowledge(const Connection& connection);

  // agent_messages.cpp: the other messages.
  void receive(const AddressedMad& received);
  [[nodiscard]] Connection* addressee(const AddressedMad& received, wire::CommId own,
                                      PortSpace space);
  template <class Message>
  [[nodiscard]] Connection* addressee(const AddressedMad& received, const Message& message);
  void answer(const AddressedMad& received, const wire::Mad& mad);
  void on_rtu(const AddressedMad& received);
  void on_mra(const AddressedMad& received);
  void on_rej(const AddressedMad& received);
  void on_dreq(const AddressedMad& received);
  void on_drep(const AddressedMad& received);
  void become_established(Connection& connection);

  std::shared_ptr<driver::Device> device_;
  bus::LocalLink* local_link_;
  Options options_;
  wire::Guid guid_;
  std::mt19937 random_{device_->control().random().next<std::uint32_t>()};
  std::uint64_t last_id_ = 0;
  std::uint32_t last_comm_id_ = static_cast<std::uint32_t>(random_());
  Stats stats_;
  MadQueue mads_;
  PathFinder finder_;
  Ports ports_{static_cast<std::uint16_t>(random_()), local_link_};

  std::map<Id, Connection> connections_;
  std::map<wire::CommId, Connection*> comm_ids_;
  std::array<std::size_t, kStates> in_state_{};
  std::map<RequestKey, Id> requests_;
  std::map<PeerQp, Id> peer_qps_;
  std::map<OwnQp, Id> closing_qps_;
  std::list<Id> time_waits_;  // the oldest first
  // One for each kind, or requests could keep out the replies that they wait for.
  Window request_window_;
  Window reply_window_;
  Window closing_window_;
  KeyedTimers<Id> timers_;
  std::size_t held_answers_ = 0;  // of no connection, until the peer is found

  std::vector<AddressedMad> arrivals_;
  std::deque<Event> events_;
  Instant now_;
  Instant next_work_ = Instant::max();  // unless a message comes
  std::string failure_;                 // empty while the device works
  std::atomic<bool> peer_has_left_ = false;
  bus::LocalLink::Lease departures_;
};

}  // namespace manaq::cm
