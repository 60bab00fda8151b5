// Joining multicast groups. RoCE has no manager to ask, so a join succeeds at once.
#include <algorithm>
#include <vector>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "verbs/cm/addresses.hpp"
#include "verbs/cm/id.hpp"
#include "verbs/cm/ucma_bridge.hpp"
#include "verbs/queue_pair.hpp"

namespace manaq::verbs {
namespace {

ibv_ah_attr way_to(const Device& device, const IpAddress& group) {
  const std::vector<IpAddress>& own = device.addresses();
  const auto source = std::ranges::find(own, group.is_ipv4(), &IpAddress::is_ipv4);
  require(source != own.end(), "join a multicast group", "the device has no address of its family");
  ibv_ah_attr way{};
  way.grh.dgid = group.gid();
  way.grh.sgid_index = static_cast<std::uint8_t>(source - own.begin());
  way.grh.hop_limit = kHopLimit;
  way.is_global = 1;
  way.port_num = kPort;
  return way;
}

// Linux: cma_iboe_join_multicast.
void join(Id& id, const rdma_cm_join_mc_attr_ex& wanted, void* context) {
  constexpr const char* kAction = "join a multicast group";
  constexpr std::uint32_t kBoth = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
  const std::scoped_lock lock(id.bridge.shard());
  const Device& device = id.bridge.stack().device();
  require_support(device.limits().max_mcast_grp != 0, kAction, "multicast groups");
  require(wanted.comp_mask == kBoth && wanted.addr != nullptr &&
              wanted.join_flags < RDMA_MC_JOIN_FLAG_RESERVED,
          kAction, "it needs an address, and known flags");
  require(id.is_datagram() && id.verbs != nullptr, kAction,
          "the id is not of RDMA_PS_UDP, or has no address yet");
  const IpAddress group = endpoint_of(*wanted.addr).address;
  require(is_multicast(group), kAction, "that is no multicast address");

  std::unique_ptr<CmEvent> notice = id.notice(RDMA_CM_EVENT_MULTICAST_JOIN);
  notice->param.ud = {.private_data = context,
                      .private_data_len = 0,
                      .ah_attr = way_to(device, group),
                      .qp_num = kMulticastQpn,
                      .qkey = cm::kUdpQkey};
  notice->param.ud.ah_attr.grh.traffic_class = id.path.traffic_class;
  if (!id.groups.emplace(group, wanted.join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER).second)
    refuse(std::errc::address_in_use, kAction, "the id has joined it already");
  id.tell(std::move(notice));
}

}  // namespace

void attach_to_group(Id& id, const ibv_gid& group) {
  std::unique_lock lock(id.bridge.shard());
  const auto joined = id.groups.find(IpAddress::from_gid(group));
  const bool receives = joined != id.groups.end() && joined->second;
  lock.unlock();
  if (receives && id.qp != nullptr && ibv_attach_mcast(id.qp, &group, 0) != 0)
    fail_with_errno("attach the id's QP to its group");
}

extern "C" {

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  const int result = minus_one_on_error([&] { join(Id::of(id), *mc_join_attr, context); });
  return result != 0 ? result : complete(Id::of(id));
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  rdma_cm_join_mc_attr_ex wanted{
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags = RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = addr};
  return rdma_join_multicast_ex(id, &wanted, context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return minus_one_on_error([&] {
    const IpAddress group = endpoint_of(*addr).address;
    std::unique_lock lock(Id::of(id).bridge.shard());
    if (Id::of(id).groups.erase(group) == 0)
      refuse(std::errc::address_not_available, "leave a multicast group", "the id is not in it");
    lock.unlock();
    if (id->qp != nullptr && Qp::of(id->qp).is_in(group))
      Qp::of(id->qp).set_membership(group, false);
  });
}

}  // extern "C"
}  // namespace manaq::verbs
