#include "softnic/transport/unreliable_connection.hpp"

#include <algorithm>
#include <utility>

#include "softnic/transport/queue_pair.hpp"
#include "softnic/transport/rc/send_decoding.hpp"

namespace manaq::softnic {

// Linux: rxe_requester, in rxe_req.c.
[[gnu::flatten]] bool UnreliableConnection::transmit() noexcept {
  WorkQueue& sends = qp_.sends();
  const Attributes& attributes = qp_.attributes();
  qp_.scheduler().port().route_datagram(qp_.route(), attributes.path, attributes.peer);
  while (!sends.empty()) {
    SendWork work;  // NOLINT(*-member-init): decode() fills it
    hw::Fault fault = decode<Wqes::all>(qp_, sends.head(), oldest_psn_, work);
    if (fault == hw::Fault::none &&
        (work.is_rd_atomic() || work.opcode == hw::Opcode::send_invalidate))
      fault = hw::Fault::unsupported_wqe;
    if (fault == hw::Fault::none) fault = send_fault(work.check_payload(qp_.memory()));
    if (fault != hw::Fault::none) {
      qp_.fail(ErrorTarget::oldest_send, fault);
      return true;
    }
    for (; sent_ < work.packets; ++sent_) {
      if (!send_packet(work)) return false;
      if (qp_.state() != IBV_QPS_RTS) return true;
    }
    // The vendor's provider takes each CQE for its next signalled request.
    if (hw::send::Signalled::of(work.wqe.control) != 0)
      qp_.send_cq().push(sends.source(), {.kind = raw(hw::CqeType::ud), .value = sends.head()});
    sends.release_up_to(work.extent.end);
    oldest_psn_ += work.packets;
    sent_ = 0;
  }
  return true;
}

bool UnreliableConnection::send_packet(const SendWork& work) noexcept {
  const std::uint32_t offset = sent_ * qp_.attributes().mtu;
  const bool first = sent_ == 0;
  const bool last = sent_ + 1 == work.packets;
  std::optional<TxPacket> tx =
      qp_.start_packet({.opcode = wire::in_service(wire::Service::unreliable_connection,
                                                   work.data_opcode(first, last)),
                        .psn = oldest_psn_ + sent_,
                        .solicited = last && work.solicits()},
                       std::min(work.length - offset, qp_.attributes().mtu));
  if (!tx) return false;
  if (first && work.is_write()) store(tx->extensions, work.reth(0, work.length));
  if (last && work.has_immediate())
    store(tx->payload.data() - wire::kImmediateBytes, work.trailer());
  if (const AccessError error = work.fill(*tx, qp_.memory(), offset); error != AccessError::none) {
    qp_.fail(ErrorTarget::oldest_send, send_fault(error));
  } else {
    qp_.send(*tx);
  }
  return true;
}

// Each first packet starts afresh, in the receive that a dropped message has left.
// Linux: check_psn and check_op_seq, in rxe_resp.c.
[[gnu::flatten]] bool UnreliableConnection::receive(const wire::Packet& packet) noexcept {
  const wire::OpcodeInfo& info = packet.info;
  const bool continues =
      std::exchange(under_way_, wire::Kind::unknown) == info.kind && packet.psn == expected_;
  if (!info.first && !continues) return qp_.drop(Drop::too_early);
  if (info.first) received_ = 0;
  const std::uint32_t mtu = qp_.attributes().mtu;
  if (info.last ? packet.length() > mtu : packet.length() != mtu) return qp_.drop(Drop::truncated);
  if (!(info.kind == wire::Kind::send ? place_send(packet) : place_write(packet))) return false;
  received_ += packet.length();
  expected_ = packet.psn + 1;
  if (info.last) {
    complete(packet);
  } else {
    under_way_ = info.kind;
  }
  return true;
}

bool UnreliableConnection::place_send(const wire::Packet& packet) noexcept {
  WqeExtent receive;
  if (!qp_.find_unreliable_receive(receive)) return false;
  receive_end_ = receive.end;
  if (received_ + packet.length() >
      std::min<std::uint64_t>(receive.list.length(), wire::kMaxMessageBytes))
    return qp_.drop(Drop::receive_too_small);
  const AccessError error =
      qp_.memory().copy(receive.list, hw::local_write, received_, packet.payload);
  if (error != AccessError::none) qp_.fail(ErrorTarget::oldest_receive, receive_fault(error));
  return error == AccessError::none;
}

// A peer that hears nothing cannot be told, so its faults leave the queue pair working.
bool UnreliableConnection::place_write(const wire::Packet& packet) noexcept {
  if (packet.info.first) target_ = packet.remote_memory();
  if (packet.info.immediate) {
    WqeExtent receive;
    if (!qp_.find_unreliable_receive(receive)) return false;
    receive_end_ = receive.end;
  }
  const std::uint32_t total = received_ + packet.length();
  if ((qp_.attributes().access & IBV_ACCESS_REMOTE_WRITE) != 0 &&
      target_.length <= wire::kMaxMessageBytes &&
      (packet.info.last ? total == target_.length : total < target_.length) &&
      qp_.memory().copy(target_, hw::remote_write, received_, packet.payload) == AccessError::none)
    return true;
  qp_.count(Counter::responder_access_errors);
  return false;
}

void UnreliableConnection::complete(const wire::Packet& packet) noexcept {
  const wire::OpcodeInfo& info = packet.info;
  qp_.count(info.kind == wire::Kind::send ? Counter::rx_send_requests : Counter::rx_write_requests);
  if (!info.takes_receive()) return;
  qp_.complete_receive(receive_end_, {.kind = raw(cqe_type_of(info)) | qp_.mark_of(packet),
                                      .value = received_,
                                      .sequence = packet.psn.value(),
                                      .immediate = info.immediate ? packet.immediate() : 0});
}

}  // namespace manaq::softnic
