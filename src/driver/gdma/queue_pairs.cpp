// The commands that create, modify and destroy queue pairs and shared receive queues.
#include <optional>

#include "driver/gdma/objects.hpp"
#include "driver/gdma/region.hpp"
#include "driver/objects/queue_id.hpp"
#include "driver/objects/queue_pair_options.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver {
namespace {

using QpRole = ControlPlane::QpRole;

// As Linux does, so that both directions of a connection take one way through the network.
std::uint32_t flow_label_for(std::uint32_t local_qpn, std::uint32_t remote_qpn) noexcept {
  std::uint64_t mixed = std::uint64_t{local_qpn} * remote_qpn;
  mixed ^= mixed >> 20;
  mixed ^= mixed >> 40;
  return mixed & hw::kMaxFlowLabel;
}

// `flow` stands in where the path has no flow label.
hw::PathAttributes attributes_of(const queues::Path& path, const MacAddress& mac,
                                 std::uint32_t flow) noexcept {
  return {.source = hw::Reversed(path.source),
          .destination = hw::Reversed(path.destination),
          .source_mac = hw::Reversed(mac),
          .destination_mac = hw::Reversed(path.destination_mac),
          .source_family = hw::family_of(path.source),
          .destination_family = hw::family_of(path.destination),
          .hop_limit = path.hop_limit,
          .dscp = path.dscp(),
          .udp_source_port = hw::udp_source_port(path.flow_label != 0 ? path.flow_label : flow),
          .flow_label = path.flow_label};
}

struct QpWithHandle : ControlPlane::Qp {
  bool is_held = false;
  hw::QpHandle handle{};
};

// It keeps no copy of its `Undo`, as a `Held` would: there may be very many.
template <class Undo>
class GdmaQp final : public QpWithHandle {
 public:
  explicit GdmaQp(GdmaControlPlane& control) noexcept : control_(control) {}
  ~GdmaQp() override {
    if (is_held) control_.rnic().undo(Undo{.adapter = control_.adapter(), .qp = handle});
  }

  void hold(hw::QpHandle created) noexcept {
    handle = created;
    is_held = true;
  }

 private:
  void send(const ControlPlane::QpChange& change) override {
    const ibv_qp_attr& in = change.attributes;
    const std::uint32_t flow = flow_label_for(raw(ids[hw::rc_receive]), in.dest_qp_num);
    const hw::SetQpState command{
        .adapter = control_.adapter(),
        .qp = handle,
        .mask = change.mask,
        .state = in.qp_state,
        .path_mtu = in.path_mtu,
        .rq_psn = in.rq_psn,
        .sq_psn = in.sq_psn,
        .dest_qpn = in.dest_qp_num,
        .max_dest_rd_atomic = in.max_dest_rd_atomic,
        .retry_cnt = in.retry_cnt,
        .rnr_retry = in.rnr_retry,
        .min_rnr_timer = in.min_rnr_timer,
        .path = change.path ? attributes_of(*change.path, control_.facts().mac, flow)
                            : hw::PathAttributes{},
        .qkey = in.qkey,
        .access = in.qp_access_flags,
        .timeout = in.timeout,
        .max_rd_atomic = in.max_rd_atomic,
        .pkey_index = in.pkey_index};
    if (change.ece_options != 0) {
      control_.rnic().call(
          hw::SetQpStateWithEce{.base = command, .ece_options = change.ece_options});
    } else {
      control_.rnic().call(command);
    }
  }

  GdmaControlPlane& control_;
};

class GdmaSrq final : public GdmaObject<ControlPlane::Srq, hw::extension::DestroySrq> {
 public:
  explicit GdmaSrq(const Registration& rnic) noexcept
      : GdmaObject(rnic.function(), rnic.id()), rnic_(rnic) {}

  std::uint32_t limit(std::optional<std::uint32_t> changed) override {
    hw::extension::SrqLimit command{.srq = held->srq};
    if (changed) command.limit = *changed;
    return static_cast<std::uint32_t>(rnic_.call(command).limit);
  }

 private:
  const Registration& rnic_;
};

// The regions of the rings that a queue pair has.
class RingRegions {
 public:
  RingRegions(Function& function, const QueuePairRings& rings) {
    for (std::size_t queue = 0; queue < regions_.size(); ++queue) {
      const std::span<std::byte> memory = rings.region(static_cast<hw::RcQueue>(queue));
      if (memory.empty()) continue;
      handles[queue] = regions_[queue].emplace(function, rings.memory(), memory).handle();
    }
  }

  void taken_over() noexcept {
    for (std::optional<Region>& region : regions_) {
      if (region) region->taken_over();
    }
  }

  std::array<hw::RegionHandle, hw::rc_queues> handles{};

 private:
  std::array<std::optional<Region>, hw::rc_queues> regions_;
};

template <class Command>
Command command_for(const GdmaControlPlane& control, const ControlPlane::QpRequest& request) {
  const QueuePairOptions& options = request.options;
  return {.parents = {control.adapter(), handle_of(request.pd), handle_of(request.send_cq),
                      handle_of(request.recv_cq)},
          .doorbell_page = own(request.page).id(),
          .limits = {options.max_send_wr, options.max_recv_wr, options.max_send_sge,
                     options.max_recv_sge}};
}

std::uint64_t rc_flags(const GdmaControlPlane& control, const QueuePairOptions& options) noexcept {
  using Command = hw::CreateRcQp;
  std::uint64_t flags = options.memory_queue == Want::no ? Command::kNoMemoryQueue : 0;
  if (options.out_of_order != Want::no) flags |= hw::extension::kOutOfOrder;
  if (options.fixed_wqes == Want::no) return flags;
  if (control.has_feature(hw::kFeatureSequenceInWqe)) flags |= Command::kSequenceInWqe;
  return flags | Command::kFixedWqes;
}

std::unique_ptr<QpWithHandle> create_rc(GdmaControlPlane& control,
                                        const ControlPlane::QpRequest& request) {
  auto qp = std::make_unique<GdmaQp<hw::DestroyRcQp>>(control);
  RingRegions regions(control.function(), request.rings);
  auto command = command_for<hw::CreateRcQp>(control, request);
  command.flags = rc_flags(control, request.options);
  command.fixed_wqe_units =
      static_cast<std::uint8_t>(fixed_wqe_bytes(request.options) / hw::kUnitBytes);
  command.regions = regions.handles;
  const auto response = control.rnic().call(command);
  regions.taken_over();
  qp->hold(response.qp);
  qp->ids = response.ids;
  if (request.options.memory_queue == Want::no) qp->ids[hw::rc_memory] = {};  // it means nothing
  qp->ece_offer = response.ece_offer;
  return qp;
}

std::unique_ptr<QpWithHandle> create_uc(GdmaControlPlane& control,
                                        const ControlPlane::QpRequest& request) {
  constexpr const auto& kQueues = hw::CreateUcQp::kQueues;
  auto qp = std::make_unique<GdmaQp<hw::DestroyRcQp>>(control);
  RingRegions regions(control.function(), request.rings);
  auto command = command_for<hw::CreateUcQp>(control, request);
  for (std::size_t i = 0; i < kQueues.size(); ++i) command.regions[i] = regions.handles[kQueues[i]];
  const auto response = control.rnic().call(command);
  regions.taken_over();
  qp->hold(response.qp);
  for (std::size_t i = 0; i < kQueues.size(); ++i) qp->ids[kQueues[i]] = response.ids[i];
  return qp;
}

std::unique_ptr<QpWithHandle> create_ud(GdmaControlPlane& control,
                                        const ControlPlane::QpRequest& request) {
  const EthernetDevice& ethernet = control.ethernet();
  auto qp = std::make_unique<GdmaQp<hw::DestroyUdQp>>(control);
  RingRegions regions(control.function(), request.rings);
  auto command = command_for<hw::CreateUdQp>(control, request);
  if (request.role != QpRole::ordinary)
    command.type =
        request.role == QpRole::gsi_sender ? hw::extension::kGsiSender : hw::DatagramType::gsi;
  command.send_region = regions.handles[hw::rc_send];
  command.receive_region = regions.handles[hw::rc_receive];
  const auto response = ethernet.vport_index() == 0
                            ? control.rnic().call(command)
                            : control.rnic().call(hw::CreateUdQpOnVport{
                                  .base = command, .mac = hw::Reversed(ethernet.mac())});
  regions.taken_over();
  qp->hold(response.qp);
  qp->ids[hw::rc_send] = response.send_id;
  qp->ids[hw::rc_receive] = response.receive_id;
  return qp;
}

}  // namespace

std::unique_ptr<ControlPlane::Qp> GdmaControlPlane::create_qp(const QpRequest& request) {
  const ibv_qp_type type = request.options.type;
  const auto create = type == IBV_QPT_UC ? create_uc : create_ud;
  std::unique_ptr<QpWithHandle> qp = (type == IBV_QPT_RC ? create_rc : create)(*this, request);
  for (const hw::QueueId id : qp->ids) require_id_fits(id, hw::doorbell::Queue::kMax, kCreateQp);
  if (request.srq != nullptr || request.options.detailed_events) {
    hw::extension::ConfigureQp command{.qp = qp->handle,
                                       .has_details = request.options.detailed_events ? 1U : 0U};
    if (request.srq != nullptr) command.srq = static_cast<const GdmaSrq*>(request.srq)->held->srq;
    rnic_.call(command);
  }
  return qp;
}

std::unique_ptr<ControlPlane::Srq> GdmaControlPlane::create_srq(const SrqRequest& request) {
  auto srq = std::make_unique<GdmaSrq>(rnic_);
  Region region(function_, request.ring, request.ring.bytes());
  const auto created = rnic_.call(hw::extension::CreateSrq{.adapter = adapter(),
                                                           .pd = handle_of(request.pd),
                                                           .region = region.handle(),
                                                           .doorbell_page = own(request.page).id(),
                                                           .sges = request.sges,
                                                           .cookie = request.number});
  region.taken_over();
  srq->held.hold({.srq = created.srq});
  srq->id = created.id;
  return srq;
}

Error::Text GdmaControlPlane::why_no_datagrams() const {
  return {.action = {},
          .cause = fmt::format(
              "the device has datagrams, and so a connection manager, only on its first port, {}",
              ethernet_.vport_macs().front().to_string()),
          .remedy = "leave device.mac out, or connect RC queue pairs by their numbers"};
}

void GdmaControlPlane::set_membership(const Qp& qp, const IpAddress& group, bool is_member) {
  rnic_.call(hw::extension::SetMembership{.qp = static_cast<const QpWithHandle&>(qp).handle,
                                          .group = group,
                                          .is_member = is_member ? 1U : 0U});
}

}  // namespace manaq::driver
