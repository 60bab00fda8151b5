#include "driver/gdma/control_plane.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/objects/shared_receive_queue.hpp"
#include "hw/extensions.hpp"
#include "hw/memory_queue.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver {
namespace {

hw::DeviceId require(const Function& function, hw::DeviceType type) {
  if (const auto id = function.find(type)) return *id;
  const bool ethernet_only = type == hw::DeviceType::rnic;
  throw Error(std::errc::operation_not_supported,
              {.action = "open the device",
               .cause = ethernet_only ? "the function has Ethernet but no RDMA device"
                                      : "the function has no Ethernet device, which RDMA needs",
               .remedy = "set enableGuestRdma on the VM's NIC, beside enableAcceleratedNetworking, "
                         "and use a VM size that offers RDMA on MANA"});
}

std::uint8_t clamp_to_byte(std::uint32_t value) {
  return static_cast<std::uint8_t>(
      std::min<std::uint32_t>(value, std::numeric_limits<std::uint8_t>::max()));
}

Limits limits_of(const hw::GetCapabilities::Response& device, std::uint32_t link_mtu) {
  // As Linux does: the rings must hold this many WQEs of the largest size. The last term keeps a
  // queue's PSNs, and its bytes, far from wrapping.
  const std::uint32_t depth = std::bit_floor(std::min(
      {device.send_ring_bytes / hw::kMaxSendWqeBytes, device.read_ring_bytes / hw::kMaxRecvWqeBytes,
       device.receive_ring_bytes / hw::kMaxRecvWqeBytes, 1U << 20}));
  return {
      .max_qp = device.qps,
      .max_qp_wr = depth,
      .max_cq = device.cqs,
      .max_cqe = depth,
      .max_mr = device.mrs,
      .max_pd = device.pds,
      // A WRITE with immediate, and a datagram, give up one slot.
      .max_send_sge = std::clamp(device.send_sges, 2U, hw::kMaxSendSges + 1) - 1,
      .max_recv_sge = std::clamp(device.receive_sges, 1U, hw::kMaxRecvSges),
      .max_msg_sz = hw::kMaxMessageBytes,
      .max_qp_rd_atom = clamp_to_byte(device.inbound_reads),
      .max_qp_init_rd_atom = clamp_to_byte(device.outbound_reads),
      .active_mtu = hw::path_mtu_for(link_mtu),
  };
}

}  // namespace

GdmaControlPlane::GdmaControlPlane(std::unique_ptr<bus::Bus> bus, const DeviceConfig& config,
                                   GdmaOptions options)
    : options_(std::move(options)),
      function_(std::move(bus), config.command_timeout),
      ethernet_(function_, require(function_, hw::DeviceType::ethernet), config),
      rnic_(function_, require(function_, hw::DeviceType::rnic)),
      capabilities_(rnic_.call(hw::GetCapabilities{})),
      facts_{.mac = ethernet_.mac(),
             .limits = find_limits(),
             .error_cqes = has_feature(hw::kFeatureErrorCqes),
             .registration_is_oob = has_feature(hw::kFeatureRegistrationIsOob)},
      errors_(rnic_, 0),
      adapter_(rnic_.hold(hw::DestroyAdapter{.adapter = create_adapter()})) {
  log::debug("RDMA features {:#x}, link MTU {}, {} vectors", capabilities_.features,
             ethernet_.mtu(), function_.vectors());
}

Limits GdmaControlPlane::find_limits() const {
  if (!has_rdma_on(ethernet_.vport_index())) {
    throw Error(std::errc::operation_not_supported,
                {.action = "use the port " + ethernet_.mac().to_string(),
                 .cause = fmt::format("the device has RDMA only on its first port, {}",
                                      ethernet_.vport_macs().front().to_string()),
                 .remedy = "leave device.mac out, and give device.addresses those of that NIC"});
  }
  Limits limits = with_lent_receives(limits_of(capabilities_, ethernet_.mtu()));
  limits.datagrams = limits.connection_manager =
      ethernet_.vport_index() == 0 || has_feature(hw::kFeatureGsiOnEveryVport);
  limits.ack_delay = function_.has_extensions() ? hw::kSoftwareAckDelay : hw::kAckDelay;
  limits.mbit_s = ethernet_.query_mbit_s().value_or(limits.mbit_s);
  if (has_extension(hw::extension::kPkeys)) limits.max_pkeys = hw::extension::kPkeyEntries;
  if (has_extension(hw::extension::kInlineData))
    limits.max_inline_data = std::min(capabilities_.inline_bytes, hw::extension::kMaxInlineBytes);
  limits.atomics = has_extension(hw::extension::kAtomics);
  limits.send_with_invalidate = has_extension(hw::extension::kInvalidateInAnyWqe);
  limits.memory_queue = limits.fixed_wqes = has_feature(hw::kFeaturesFixedWqes);
  limits.out_of_order = has_extension(hw::extension::kOutOfOrder) && has_feature(hw::kFeatureEce);
  limits.key_swaps = has_extension(hw::extension::kKeySwaps);
  limits.detailed_events = has_extension(hw::extension::kQpDetails);
  if (has_extension(hw::extension::kSharedReceives)) {
    limits.srq_on_device = true;
    limits.max_srq = capabilities_.srqs;
    limits.max_srq_wr = limits.max_qp_wr;
  }
  if (has_extension(hw::extension::kMulticast)) {
    limits.max_mcast_grp = hw::extension::kMaxGroups;
    limits.max_mcast_qp_attach = hw::extension::kMaxQpsPerGroup;
  }
  if (limits.memory_queue) {
    limits.max_fast_reg_pages = hw::FastRegistration::kMaxPages;
    if (has_extension(hw::extension::kWindowBinds)) limits.max_mw = capabilities_.windows;
  }
  return limits;
}

hw::AdapterHandle GdmaControlPlane::create_adapter() {
  hw::CreateAdapter request{.error_eq = errors_.id()};
  if (facts_.error_cqes) request.wanted |= hw::CreateAdapter::kWantErrorCqes;
  if (has_extension(hw::extension::kPkeys)) request.wanted |= hw::extension::kPkeys;
  try {
    return rnic_.call(request).adapter;
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error || function_.health().lost()) throw;
    // No command asks for that, and its event may have come before this channel.
    throw Error(std::errc::resource_unavailable_try_again,
                {.action = "open the device",
                 .cause = fmt::format("the host seems to have suspended RDMA ({})", error.what()),
                 .remedy = "open it again once the host has resumed it"});
  }
}

void GdmaControlPlane::use_addresses(std::span<const IpAddress> addresses) {
  rnic_.call(hw::ConfigureMac{.adapter = adapter(), .address = hw::Reversed(ethernet_.mac())});
  for (const IpAddress& address : addresses) {
    hw::ConfigureIp request{
        .adapter = adapter(), .family = hw::family_of(address), .address = hw::Reversed(address)};
    rnic_.call(request);
    request.change = hw::AddressChange::remove;
    addresses_.emplace_back(function_, request, rnic_.id());
  }
}

ControlPlane::Pkeys GdmaControlPlane::query_pkeys() {
  return rnic_.call(hw::extension::QueryPkeys{.adapter = adapter()}).values;
}

void GdmaControlPlane::set_pkey(std::uint16_t index, std::uint16_t value) {
  rnic_.call(hw::extension::SetPkey{.adapter = adapter(), .index = index, .value = value});
}

Counters GdmaControlPlane::counters() {
  Counters counters{{"ethernet_refused_frames", ethernet_.refused_frames()}};
  const auto add = [&](std::string_view prefix, const auto& names, const auto& values) {
    for (std::size_t i = 0; i < names.size(); ++i)
      counters[std::string(prefix).append(names[i])] = values[i];
  };
  add("", hw::kCounterNames, rnic_.call(hw::QueryCounters{.adapter = adapter()}).values);
  if (has_extension(hw::extension::kDropCounters)) {
    add("drop_", hw::extension::kDropNames,
        rnic_.call(hw::extension::QueryDrops{.adapter = adapter()}).values);
  }
  return counters;
}

}  // namespace manaq::driver
