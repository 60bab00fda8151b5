#include "softnic/transport/datagrams.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/addresses.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kUseOwnQkey = 1U << 31;

bool is_direct(const hw::SendWqe& wqe) noexcept {
  return hw::wqe::DirectList::of(wqe.header.shape) != 0;
}

IpAddress address_in(const std::array<std::uint8_t, 16>& field, bool ipv6) noexcept {
  IpAddress address{field};
  std::ranges::reverse(address.bytes);
  if (ipv6) return address;
  return IpAddress::from_ipv4(
      {address.bytes[0], address.bytes[1], address.bytes[2], address.bytes[3]});
}

// An IPv4 header takes the second half. Linux guesses the version from both, so the first is zero.
std::array<std::byte, wire::kGrhBytes> grh_of(const wire::Packet& packet) noexcept {
  std::array<std::byte, wire::kGrhBytes> grh{};
  if (packet.version == wire::IpVersion::v4) {
    std::memcpy(&grh[wire::kGrhBytes - wire::kIpv4Bytes], packet.ip, wire::kIpv4Bytes);
  } else {
    std::memcpy(grh.data(), packet.ip, wire::kIpv6Bytes);
  }
  return grh;
}

}  // namespace

Psn Datagrams::next_psn() const noexcept {
  return Psn(hw::send::FirstPsn::of(qp_.sends().read<hw::SendWqe>(qp_.sends().head()).control));
}

hw::Fault Datagrams::check(const hw::SendWqe& wqe, WqeExtent& extent) noexcept {
  const WorkQueue& sends = qp_.sends();
  if (!sends.measure(sends.head(), wqe.header, qp_.traits().send_sges, extent)) [[unlikely]]
    return hw::Fault::wqe_size;
  if (hw::send::Operation::of(wqe.control) > raw(hw::Opcode::ud_send_imm)) [[unlikely]]
    return hw::Fault::unsupported_wqe;
  if (is_direct(wqe) && (extent.list.count == 1 || !qp_.traits().has(hw::extension::kInlineData)))
      [[unlikely]]
    return hw::Fault::wqe_field;
  constexpr std::uint32_t kForm = hw::wqe::Oob::kMask | hw::wqe::OobInList::kMask;
  if ((wqe.header.shape & kForm) !=
      (hw::wqe_shape(hw::OobSize::large, 0) | hw::wqe::OobInList::kMask)) [[unlikely]] {
    return hw::Fault::wqe_field;
  }
  return follow(extent.list[0]);
}

hw::Fault Datagrams::follow(const hw::Sge& vector) noexcept {
  hw::AddressVector read;
  if (vector.length != sizeof read) [[unlikely]]
    return hw::Fault::wqe_field;
  const AccessError error =
      qp_.memory().copy(vector, hw::local_read, 0, std::span<std::byte>(writable_bytes_of(read)));
  if (error != AccessError::none) [[unlikely]]
    return send_fault(error);
  if (vector_ && std::memcmp(&*vector_, &read, sizeof read) == 0) return hw::Fault::none;

  const SharedState& adapter = qp_.scheduler().shared();
  const bool ipv6 = hw::vector::IsIpv6::of(read.options) != 0;
  const IpAddress source = address_in(read.source, ipv6);
  if (!adapter.gids.contains(source)) [[unlikely]]
    return hw::Fault::source_address;
  vector_ = read;
  qp_.route() = {};
  const IpAddress destination = address_in(read.destination, ipv6);
  path_ = wire::HeaderTemplate(
      {.source_mac = adapter.mac,
       .destination_mac = read.destination_mac.get(),
       .source = source,
       .destination = destination,
       .udp_source_port = read.udp_source_port,
       .hop_limit = static_cast<std::uint8_t>(hw::vector::HopLimit::of(read.options)),
       .dscp = static_cast<std::uint8_t>(hw::vector::Dscp::of(read.options)),
       .flow_label = 0,
       .local = adapter.is_own(read.destination_mac.get(), destination)});
  is_to_group_ = is_multicast(destination) && is_group(read.destination_mac.get()) &&
                 adapter.traits.has(hw::extension::kMulticast);
  path_.use_pkey(adapter.pkeys[qp_.attributes().pkey_index]);
  return hw::Fault::none;
}

// Linux: rxe_requester, in rxe_req.c. It too completes an oversize datagram without sending it.
[[gnu::flatten]] bool Datagrams::transmit() noexcept {
  WorkQueue& sends = qp_.sends();
  PacketWriter& writer = qp_.scheduler().writer();
  const auto fail = [&](hw::Fault fault) {
    qp_.fail(ErrorTarget::oldest_send, fault);
    return true;
  };

  while (!sends.empty()) {
    const auto wqe = sends.read<hw::SendWqe>(sends.head());
    WqeExtent extent;
    if (const hw::Fault fault = check(wqe, extent); fault != hw::Fault::none) return fail(fault);
    const std::uint32_t peer = wqe.sequence & Psn::kMax;
    Route& route = qp_.route();
    qp_.scheduler().port().route_datagram(route, path_, peer);

    const SgeList payload = extent.list.without_first();
    const auto listed_length = [&] { return payload.count != 0 ? payload.length() : 0; };
    const std::uint64_t length =
        is_direct(wqe) ? payload.direct_length(wqe.header) : listed_length();
    const bool immediate = hw::send::Operation::of(wqe.control) == raw(hw::Opcode::ud_send_imm);
    if (length > qp_.attributes().mtu) {
      static_cast<void>(qp_.drop(Drop::oversize_send));
    } else if (std::optional<TxPacket> tx =
                   writer.start(route, path_,
                                {.opcode = immediate ? wire::ud_send_imm : wire::ud_send,
                                 .qp_number = peer,
                                 .psn = Psn(hw::send::FirstPsn::of(wqe.control)),
                                 .solicited = hw::send::Solicited::of(wqe.control) != 0},
                                static_cast<std::uint32_t>(length))) {
      const std::uint32_t qkey =
          (wqe.operands[0] & kUseOwnQkey) != 0 ? qp_.attributes().qkey : wqe.operands[0];
      store(tx->extensions, wire::Deth{swap32(qkey), swap32(qp_.source_number())});
      if (immediate) store(tx->extensions + sizeof(wire::Deth), swap32(wqe.operands[1]));
      if (is_direct(wqe)) {
        payload.read_direct(0, tx->payload);
      } else if (length != 0) {
        const AccessError error = tx->fill(qp_.memory(), payload, hw::local_read, 0);
        if (error != AccessError::none) return fail(send_fault(error));
      }
      if (!is_to_group_) [[likely]] {
        writer.send(route, path_, *tx);
      } else if (!writer.send_to_group(path_, *tx)) {
        return false;
      }
    } else if (route.flow().is_abandoned) {
      static_cast<void>(qp_.drop(Drop::congested));  // or it would hold up those for other peers
    } else {
      return false;
    }
    // Every send gets a CQE, signalled or not: Linux counts on that.
    qp_.send_cq().push(sends.source(), {.kind = raw(hw::CqeType::ud), .value = sends.head()});
    sends.release_up_to(extent.end);
  }
  return true;
}

// Linux: check_keys in rxe_recv.c, then check_resource and execute in rxe_resp.c.
[[gnu::flatten]] bool Datagrams::receive(const wire::Packet& packet) noexcept {
  const std::optional<std::uint16_t> pkey_index = qp_.pkey_index_for(packet);
  if (!pkey_index) return qp_.drop(Drop::pkey);
  const auto deth = packet.extension<wire::Deth>();
  if (swap32(deth.qkey) != qp_.attributes().qkey) return qp_.drop(Drop::qkey);
  WqeExtent extent;
  if (!qp_.find_unreliable_receive(extent)) return false;
  const std::uint32_t length = wire::kGrhBytes + packet.length();
  if (length > extent.list.length()) {
    qp_.leave_receive();
    return qp_.drop(Drop::receive_too_small);
  }

  const auto grh = grh_of(packet);
  AccessError error =
      qp_.memory().copy(extent.list, hw::local_write, 0, std::span<const std::byte>(grh));
  if (error == AccessError::none)
    error = qp_.memory().copy(extent.list, hw::local_write, wire::kGrhBytes, packet.payload);
  if (error != AccessError::none) {
    qp_.fail(ErrorTarget::oldest_receive, receive_fault(error));
    return true;
  }
  qp_.count(Counter::rx_send_requests);
  qp_.complete_receive(extent.end,
                       {.kind = raw(packet.info.immediate ? hw::CqeType::ud_imm : hw::CqeType::ud) |
                                qp_.mark_of(packet),
                        .value = length,
                        .sequence = (swap32(deth.source_qpn) & Psn::kMax) |
                                    hw::extension::PkeyIndex::with(*pkey_index),
                        .immediate = packet.info.immediate ? packet.immediate() : 0});
  return true;
}

}  // namespace manaq::softnic
