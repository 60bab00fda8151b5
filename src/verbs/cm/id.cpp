// Ids and their addresses.
#include "verbs/cm/id.hpp"

#include <endian.h>

#include <cstring>
#include <tuple>

#include "base/addresses.hpp"
#include "verbs/cm/addresses.hpp"
#include "verbs/cm/ucma_bridge.hpp"
#include "verbs/injection.hpp"

namespace manaq::verbs {
namespace {

constexpr std::uint16_t kDefaultPkey = 0xFFFF;

void resolve_address(Id& id, const sockaddr* source, Endpoint peer) {
  constexpr const char* kAction = "resolve an address";
  UcmaBridge& bridge = id.bridge;
  const UcmaBridge::Session session(bridge);
  require(id.step <= Id::Step::bound, kAction, "the id is past that step");
  if (id.step == Id::Step::idle) {
    const bool is_given = source != nullptr && source->sa_family != AF_UNSPEC;
    const IpAddress any = peer.address.is_ipv4() ? IpAddress::from_ipv4({}) : IpAddress{};
    bridge.bind(id, is_given ? endpoint_of(*source) : Endpoint{any});
  }
  require(id.bound_to.is_ipv4() == peer.address.is_ipv4(), kAction,
          "the source is of the other IP version");
  if (is_any(peer.address))
    peer.address = IpAddress::parse(peer.address.is_ipv4() ? "127.0.0.1" : "::1");
  bridge.resolve(id, peer);
}

template <class Value>
Value option_value(const void* value, std::size_t bytes) {
  require(value != nullptr && bytes == sizeof(Value), "set an option",
          "its value has the wrong size");
  Value result{};
  std::memcpy(&result, value, bytes);
  return result;
}

void set_option(Id& id, int name, const void* value, std::size_t bytes) {
  constexpr std::uint8_t kMaxTimeout = 31;
  if (name == RDMA_OPTION_ID_TOS) {
    id.path.traffic_class = option_value<std::uint8_t>(value, bytes);
  } else if (name == RDMA_OPTION_ID_REUSEADDR) {
    id.reuses_port = option_value<int>(value, bytes) != 0;
  } else if (name == RDMA_OPTION_ID_AFONLY) {
    require(id.step <= Id::Step::bound, "keep an id to one IP version", "it is in use");
    id.one_family_only = option_value<int>(value, bytes) != 0;
  } else {
    require_support(name == RDMA_OPTION_ID_ACK_TIMEOUT, "set an option", "that option");
    const auto timeout = option_value<std::uint8_t>(value, bytes);
    require(timeout <= kMaxTimeout && !id.is_datagram(), "set the ACK timeout",
            "it is for RC, and at most 31");
    id.ack_timeout = timeout;
  }
}

// The requests that the program has not been given go with their listener.
void destroy_unseen(Id& id) {
  id.bridge.detach(id);
  for (const std::unique_ptr<CmEvent>& notice : id.events().notices.withdraw(id.unacked)) {
    if (notice->event != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    const std::unique_ptr<Id> requested(&Id::of(notice->id));
    destroy_unseen(*requested);
  }
}

}  // namespace

Id::Id(UcmaBridge& owner, rdma_event_channel* shared, void* user_context, rdma_port_space space)
    : rdma_cm_id{},
      bridge(owner),
      held_channel(EventChannel::share(shared)),
      has_own_channel(shared == nullptr) {
  channel = held_channel.get();
  context = user_context;
  ps = space;
  qp_type = is_datagram() ? IBV_QPT_UD : IBV_QPT_RC;
  path.space = is_datagram() ? cm::PortSpace::udp : cm::PortSpace::tcp;
}

std::unique_ptr<CmEvent> Id::notice(rdma_cm_event_type type, int status) {
  auto made = std::make_unique<CmEvent>();
  made->id = this;
  made->event = type;
  made->status = status;
  return made;
}

IpAddress Id::source() const noexcept {
  if (path.aliases) return path.aliases->local;
  return is_any(bound_to) ? path.local.address : bound_to;
}

// Unless the program says so, only :: does.
bool Id::takes_both_ip_versions() const noexcept {
  return is_any(source()) && !one_family_only.value_or(bound_to.is_ipv4());
}

bool Id::covers(const IpAddress& address) const noexcept {
  if (!is_any(source())) return source() == address;
  return takes_both_ip_versions() || source().is_ipv4() == address.is_ipv4();
}

void Id::show_source() {
  route.addr.src_storage = socket_address_of({source(), path.local.port});
  if (is_any(path.local.address)) return;
  // As in Linux, or libfabric would give peers on other hosts a loopback address to dial.
  if (step == Step::bound && is_loopback(bound_to) && is_any(path.peer.address) &&
      !bridge.stack().device().link_is_local())
    return;
  verbs = bridge.verbs();
  pd = bridge.default_pd();
  port_num = kPort;
  route.addr.addr.ibaddr.sgid = path.local.address.gid();
  route.addr.addr.ibaddr.pkey = kDefaultPkey;
}

void Id::show_destination() {
  route.addr.dst_storage =
      socket_address_of({path.aliases ? path.aliases->peer : path.peer.address, path.peer.port});
  route.addr.addr.ibaddr.dgid = path.peer.address.gid();
}

void Id::show_route() {
  constexpr std::uint8_t kExactly = 2;
  path_record.sgid = path.local.address.gid();
  path_record.dgid = path.peer.address.gid();
  path_record.hop_limit = kHopLimit;
  path_record.traffic_class = path.traffic_class;
  path_record.reversible = 1;
  path_record.numb_path = 1;
  path_record.pkey = kDefaultPkey;
  path_record.mtu_selector = kExactly;
  path_record.mtu = bridge.stack().device().limits().active_mtu;
  path_record.packet_life_time_selector = kExactly;
  path_record.packet_life_time = kPacketLifetime;
  route.path_rec = &path_record;
  route.num_paths = 1;
}

extern "C" {

ibv_context** rdma_get_devices(int* num_devices) {
  ibv_context** list =
      null_on_error([] { return new ibv_context*[2]{UcmaBridge::open().verbs(), nullptr}; });
  if (num_devices != nullptr) *num_devices = list != nullptr ? 1 : 0;
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return minus_one_on_error([&] {
    require_support(ps == RDMA_PS_TCP || ps == RDMA_PS_UDP, "create an id",
                    "port spaces other than TCP and UDP");
    UcmaBridge& bridge = UcmaBridge::open();
    injection::check(Verb::cm_create_id);
    *id = new Id(bridge, channel, context, ps);
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  return minus_one_on_error([&] {
    std::ignore = Id::of(id).bridge.shard();  // refuses an id that a child has inherited
    const std::unique_ptr<Id> self(&Id::of(id));
    forget_event(*self);
    {
      const UcmaBridge::Session session(self->bridge);
      destroy_unseen(*self);
    }
    self->unacked.await_all();
  });
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return minus_one_on_error([&] {
    injection::check(Verb::cm_bind_addr);
    Id& self = Id::of(id);
    const std::scoped_lock lock(self.bridge.shard());
    require(addr != nullptr && self.step == Id::Step::idle, "bind an id",
            "it is bound, or the address is null");
    self.bridge.bind(self, endpoint_of(*addr));
  });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  const int result = minus_one_on_error([&] {
    injection::check(Verb::cm_resolve_addr);
    require(dst_addr != nullptr, "resolve an address", "it is null");
    resolve_address(Id::of(id), src_addr, endpoint_of(*dst_addr));
  });
  return result != 0 ? result : complete(Id::of(id));
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  Id& self = Id::of(id);
  const int result = minus_one_on_error([&] {
    injection::check(Verb::cm_resolve_route);
    const std::scoped_lock lock(self.bridge.shard());
    require(self.step == Id::Step::address_resolved, "resolve a route",
            "it follows rdma_resolve_addr, once");
    self.step = Id::Step::route_resolved;
    self.show_route();
    self.tell(self.notice(RDMA_CM_EVENT_ROUTE_RESOLVED));
  });
  return result != 0 ? result : complete(self);
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, std::size_t optlen) {
  return minus_one_on_error([&] {
    require_support(level == RDMA_OPTION_ID, "set an option", "InfiniBand's paths");
    const std::scoped_lock lock(Id::of(id).bridge.shard());
    set_option(Id::of(id), optname, optval, optlen);
  });
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return htobe16(Id::of(id).path.local.port); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return htobe16(Id::of(id).path.peer.port); }

}  // extern "C"
}  // namespace manaq::verbs
