#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/timer_queue.hpp"
#include "manaq/connection_manager.hpp"
#include "verbs/channel.hpp"

namespace manaq::verbs {

class UcmaBridge;

// Linux's CMA_IBOE_PACKET_LIFETIME. The ACK time-out is two lifetimes, so its code is one more.
inline constexpr std::uint8_t kPacketLifetime = 16;

// An event, with the private data that it points to.
struct CmEvent : rdma_cm_event {
  std::vector<std::byte> data;
};

// Its ids keep it alive: a program may destroy it and leave ids on it, which still get events.
struct EventChannel : rdma_event_channel, std::enable_shared_from_this<EventChannel> {
  EventChannel() : rdma_event_channel{} { fd = notices.fd(); }
  // Makes a new one for null.
  [[nodiscard]] static std::shared_ptr<EventChannel> share(rdma_event_channel* given) {
    return given != nullptr ? static_cast<EventChannel*>(given)->shared_from_this()
                            : std::make_shared<EventChannel>();
  }

  Channel<std::unique_ptr<CmEvent>> notices;
  std::shared_ptr<EventChannel> programs_share;
  std::atomic<std::thread::id> reader;  // the last
};

// What the background thread also reads is guarded by the stack's lock: the channel, the addresses
// its timer, and all from `step` on.
struct Id : rdma_cm_id, detail::TimerEntry {
  enum class Step : std::uint8_t {
    idle,
    bound,
    listening,
    resolving,  // the peer's address
    address_resolved,
    route_resolved,
    requesting,  // the request is sent
    requested,   // made for a peer's request
    accepted,    // by this end, which may be either
  };

  // With no channel it is synchronous, and has one of its own.
  Id(UcmaBridge& owner, rdma_event_channel* shared, void* user_context, rdma_port_space space);

  [[nodiscard]] static Id& of(rdma_cm_id* id) noexcept { return *static_cast<Id*>(id); }
  [[nodiscard]] EventChannel& events() const noexcept { return *held_channel; }
  [[nodiscard]] bool is_synchronous() const noexcept { return has_own_channel; }
  [[nodiscard]] bool is_datagram() const noexcept { return ps == RDMA_PS_UDP; }

  [[nodiscard]] std::unique_ptr<CmEvent> notice(rdma_cm_event_type type, int status = 0);
  void tell(std::unique_ptr<CmEvent> notice) { events().notices.push(std::move(notice), &unacked); }
  // As the program knows it.
  [[nodiscard]] IpAddress source() const noexcept;
  [[nodiscard]] bool takes_both_ip_versions() const noexcept;
  // Whether that is its address, or its wildcard stands for it.
  [[nodiscard]] bool covers(const IpAddress& address) const noexcept;
  // These three show `path` in the fields that programs read.
  void show_source();
  void show_destination();
  void show_route();

  UcmaBridge& bridge;
  std::shared_ptr<EventChannel> held_channel;
  bool has_own_channel;
  UnackedEvents unacked;
  std::optional<ibv_qp_init_attr> qp_for_requests;  // of a passive endpoint
  ibv_sa_path_rec path_record{};

  Step step = Step::idle;
  cm::Path path;       // between devices
  IpAddress bound_to;  // these two as the program gave them
  IpAddress dialled;
  std::optional<cm::Id> handle;
  cm::Offer own_offer;  // of its request
  unsigned refusals = 0;
  std::optional<cm::Offer> peer_offer;
  std::optional<std::uint8_t> ack_timeout;
  ibv_ece local_ece{};
  std::map<IpAddress, bool> groups;  // whether it receives from each
  bool holds_port = false;
  bool is_for_this_machine = false;  // it has dialled an address of the host's
  bool reuses_port = false;
  std::optional<bool> one_family_only;
  bool has_ended = false;
  bool is_disconnected = false;
  bool has_hung_up = false;  // its program has called rdma_disconnect
  bool told_of_end = false;
};

// What a synchronous id does after a call: waits for the event, and returns its outcome.
int complete(Id& id);
void forget_event(Id& id) noexcept;

// Connects the id's QP after the peer's reply, and tells the peer. Throws Error.
void accept_reply(Id& id);
// For the event of its join. Throws Error.
void attach_to_group(Id& id, const ibv_gid& group);
void flush_qp(Id& id) noexcept;
// Takes a QP through one transition with the connection's attributes. Throws Error.
void move_qp(Id& id, ibv_qp& qp, ibv_qp_state state, const cm::Offer* own = nullptr);

}  // namespace manaq::verbs
