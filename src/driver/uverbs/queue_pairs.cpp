// The commands that create and modify queue pairs.
#include <algorithm>

#include "base/fail.hpp"
#include "driver/objects/queue_id.hpp"
#include "driver/objects/queue_pair_options.hpp"
#include "driver/uverbs/abi.hpp"
#include "driver/uverbs/objects.hpp"
#include "hw/doorbell.hpp"

namespace manaq::driver::uverbs {

class KernelControlPlane::KernelQp final : public KernelObject<Qp> {
 public:
  explicit KernelQp(KernelControlPlane& control) noexcept
      : KernelObject(control.file_, IB_USER_VERBS_CMD_DESTROY_QP),
        control_(control),
        serial_(++control.last_serial_) {}
  ~KernelQp() override {
    const std::scoped_lock lock(control_.reading_events_);
    control_.qp_numbers_.erase(serial_);
  }

  template <class Rings>
  void create(const QpRequest& wanted);

 private:
  void send(const QpChange& change) override;
  [[nodiscard]] ib_uverbs_qp_dest destination_of(const queues::Path& path) const;

  KernelControlPlane& control_;
  std::uint64_t serial_;
};

template <class Rings>
void KernelControlPlane::KernelQp::create(const QpRequest& wanted) {
  ib_uverbs_create_qp request{};
  request.user_handle = serial_;
  request.pd_handle = handle_of(wanted.pd);
  request.send_cq_handle = handle_of(wanted.send_cq);
  request.recv_cq_handle = handle_of(wanted.recv_cq);
  request.max_send_wr = wanted.options.max_send_wr;
  request.max_recv_wr = wanted.options.max_recv_wr;
  request.max_send_sge = wanted.options.max_send_sge;
  request.max_recv_sge = wanted.options.max_recv_sge;
  request.qp_type = static_cast<std::uint8_t>(wanted.options.type);
  Rings rings{};
  for (std::size_t i = 0; i < Rings::kQueues.size(); ++i) {
    const std::span<std::byte> region = wanted.rings.region(Rings::kQueues[i]);
    rings.rings[i] = address_of(region.data());
    rings.bytes[i] = static_cast<std::uint32_t>(
        Rings::kQueues[i] == hw::rc_read ? read_ring_bytes.value_or(region.size()) : region.size());
  }
  ib_uverbs_create_qp_resp created{};
  typename Rings::Response queues{};
  control_.file_.call({IB_USER_VERBS_CMD_CREATE_QP, kCreateQp, bytes_of(request),
                       writable_bytes_of(created), bytes_of(rings), writable_bytes_of(queues),
                       wanted.rings.memory().bytes().size()});
  handle = created.qp_handle;
  for (std::size_t i = 0; i < Rings::kQueues.size(); ++i) ids[Rings::kQueues[i]] = queues.ids[i];
  const std::scoped_lock lock(control_.reading_events_);
  control_.qp_numbers_[serial_] = raw(ids[hw::rc_receive]);
}

// It has no MAC address: the kernel routes to the peer, and puts in the route's hop limit.
ib_uverbs_qp_dest KernelControlPlane::KernelQp::destination_of(const queues::Path& path) const {
  const std::optional<std::uint8_t> index = control_.port_.index_of(path.source);
  if (!index) {
    control_.health().require_alive("reach " + path.destination.to_string());
    throw Error(std::errc::address_not_available,
                {.action = "reach " + path.destination.to_string(),
                 .cause = fmt::format("{} no longer has the address {}", control_.device_.interface,
                                      path.source.to_string()),
                 .remedy = "give it back, or open the device again"});
  }
  ib_uverbs_qp_dest destination{};
  std::ranges::copy(path.destination.bytes, &destination.dgid[0]);
  destination.flow_label = path.flow_label;
  destination.sgid_index = *index;
  destination.hop_limit = path.hop_limit;
  destination.traffic_class = path.traffic_class;
  destination.is_global = 1;
  destination.port_num = kPort;
  return destination;
}

void KernelControlPlane::KernelQp::send(const QpChange& change) {
  const ibv_qp_attr& in = change.attributes;
  ib_uverbs_modify_qp request{};
  if (change.path) request.dest = destination_of(*change.path);
  request.qp_handle = handle.value();
  request.attr_mask = change.mask & ~static_cast<unsigned>(IBV_QP_CUR_STATE);
  request.rq_psn = in.rq_psn;
  request.sq_psn = in.sq_psn;
  request.dest_qp_num = in.dest_qp_num;
  request.qp_access_flags = in.qp_access_flags;
  request.qp_state = static_cast<std::uint8_t>(in.qp_state);
  request.path_mtu = static_cast<std::uint8_t>(in.path_mtu);
  request.max_rd_atomic = in.max_rd_atomic;
  request.max_dest_rd_atomic = in.max_dest_rd_atomic;
  request.min_rnr_timer = in.min_rnr_timer;
  request.port_num = in.port_num;
  request.timeout = in.timeout;
  request.retry_cnt = in.retry_cnt;
  request.rnr_retry = in.rnr_retry;
  try {
    control_.file_.call(
        {IB_USER_VERBS_CMD_MODIFY_QP, "change the state of a queue pair", bytes_of(request)});
  } catch (const Error& error) {
    const bool is_silent = error.code() == std::errc::timed_out;
    const bool has_no_route = error.code() == std::errc::host_unreachable ||
                              error.code() == std::errc::network_unreachable;
    if (!change.path || (!is_silent && !has_no_route)) throw;
    throw Error(
        std::errc::host_unreachable,
        {.action = "reach " + change.path->destination.to_string(),
         .cause = is_silent ? "it, or its gateway, did not answer the kernel's ARP or NDP"
                            : "the kernel has no route to it by " + control_.device_.interface,
         .remedy = "check the address, `ip route` and `ip neighbour`"});
  }
}

// The vendor's provider gives a READ ring of one page only, so hardware may take no more. With that
// one, a post of READs finds the queue full sooner.
std::unique_ptr<ControlPlane::Qp> KernelControlPlane::create_qp(const QpRequest& request) {
  auto qp = std::make_unique<KernelQp>(*this);
  if (request.options.type == IBV_QPT_UC) {
    try {
      qp->create<CreateUcQp>(request);
    } catch (const Error& error) {
      if (error.code() != std::errc::invalid_argument) throw;
      throw Error(std::errc::operation_not_supported,
                  {kCreateQp, "the kernel has no UC queue pairs", "use RC, or Linux 7.3 or later"});
    }
  } else if (takes_long_read_rings_ && request.rings.ring(hw::rc_read).size() > hw::kMinRingBytes) {
    try {
      qp->create<CreateRcQp>(request);
    } catch (const Error& error) {
      if (error.code() != std::errc::protocol_error) throw;
    }
  }
  if (!qp->handle) {
    qp->read_ring_bytes = hw::kMinRingBytes;
    qp->create<CreateRcQp>(request);
    if (request.rings.ring(hw::rc_read).size() > hw::kMinRingBytes) takes_long_read_rings_ = false;
  }
  for (const hw::QueueId id : qp->ids) require_id_fits(id, hw::doorbell::Queue::kMax, kCreateQp);
  return qp;
}

}  // namespace manaq::driver::uverbs
