// The requester's sending: from WQEs to packets.
#include <algorithm>
#include <bit>

#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {
namespace {

wire::Reth reth_of(const hw::SendWqe& wqe, std::uint32_t offset, std::uint32_t length) noexcept {
  const std::uint64_t address = std::uint64_t{wqe.operands[0]} << 32 | wqe.operands[1];
  // Linux's rxe remembers an empty READ under key 0, and knows its repeat by that.
  return {swap64(address + offset), length != 0 ? swap32(wqe.operands[2]) : 0, swap32(length)};
}

}  // namespace

void Requester::start(Psn first) noexcept {
  *this = Requester(*qp_);
  oldest_.psn = cursor_.psn = frontier_.psn = first;
  unacked_ = next_psn_ = sent_end_ = reported_ = first;
  window_ = qp_->engine().adapter().window;
}

inline hw::Fault Requester::decode(Request& request) const noexcept {
  using enum hw::Opcode;
  const WorkQueue& sends = qp_->sends();
  const hw::SendWqe& wqe = request.wqe = sends.read<hw::SendWqe>(cursor_.position);
  if (!sends.measure(cursor_.position, wqe.header, qp_->traits().send_sges, request.extent))
      [[unlikely]]
    return hw::Fault::wqe_size;

  const hw::Opcode opcode = request.opcode =
      static_cast<hw::Opcode>(hw::send::Operation::of(wqe.control));
  if (opcode != send && opcode != send_imm && opcode != write && opcode != write_imm &&
      opcode != read) [[unlikely]] {
    return hw::Fault::unsupported_wqe;
  }
  const hw::OobSize least_oob = opcode == write_imm ? hw::OobSize::extra_large : hw::OobSize::large;
  if (hw::wqe::Oob::of(wqe.header.shape) < raw(least_oob) ||
      (wqe.header.shape & (hw::wqe::OobInList::kMask | hw::wqe::DirectList::kMask)) != 0 ||
      Psn(hw::send::FirstPsn::of(wqe.control)) != cursor_.psn) [[unlikely]] {
    return hw::Fault::wqe_field;
  }
  if (hw::wqe::DataUnit::of(wqe.header.shape) != qp_->attributes().mtu) [[unlikely]]
    return hw::Fault::wqe_mtu;

  const std::uint64_t length = opcode == read ? wqe.operands[3] : request.extent.list.length();
  if (length > hw::kMaxMessageBytes || (opcode >= write && length != wqe.operands[3])) [[unlikely]]
    return hw::Fault::wqe_length;
  request.length = static_cast<std::uint32_t>(length);
  request.packets = qp_->attributes().packets_for(request.length);
  // Only if the driver has changed a WQE that is under way.
  if (next_psn_ - cursor_.psn >= request.packets) [[unlikely]]
    return hw::Fault::wqe_length;
  return hw::Fault::none;
}

inline void Requester::sent_up_to(Psn end) noexcept {
  next_psn_ = end;
  sent_end_ = std::max(sent_end_, end);
}

// `Whole` says that the packet is the whole message, which spares the usual one most of this.
template <bool Whole>
Requester::Step Requester::send_packet(const Request& request, std::uint32_t index) noexcept {
  using enum hw::Opcode;
  const Attributes& attributes = qp_->attributes();
  Egress& egress = qp_->engine().egress();
  const std::uint32_t in_flight = next_psn_ - unacked_;
  const std::uint32_t room = egress.room(attributes.path.is_local());
  if (in_flight >= window_) [[unlikely]]
    return Step::waiting;
  if (room == 0) [[unlikely]]
    return Step::no_room;

  const bool first = Whole || index == 0;
  const bool last = Whole || index + 1 == request.packets;
  const bool is_write = request.opcode >= write;
  const bool immediate = last && (request.opcode == send_imm || request.opcode == write_imm);
  const std::uint32_t offset = index * attributes.mtu;
  const std::optional<Draft> draft = egress.draft(
      attributes.path,
      {.opcode = wire::data_opcode(is_write ? wire::write_first : wire::send_first, first, last,
                                   immediate),
       .qp_number = attributes.peer,
       .psn = next_psn_,
       // A peer need not acknowledge unasked. So ask before any pause, and each quarter window.
       .wants_ack = last || room == 1 || in_flight + 1 == window_ ||
                    round_down(next_psn_.value(), std::bit_ceil(window_ / 4)) == next_psn_.value(),
       .solicited =
           last && hw::send::Solicited::of(request.wqe.control) != 0 && request.opcode != write},
      last ? request.length - offset : attributes.mtu);
  if (!draft) [[unlikely]]
    return Step::no_room;

  if (first && is_write) store(draft->extensions, reth_of(request.wqe, 0, request.length));
  if (immediate) {
    const std::uint32_t value =
        is_write
            ? qp_->sends().read<hw::SendWqeExtension>(cursor_.position + hw::kUnitBytes).immediate
            : request.wqe.operands[0];
    store(draft->payload.data() - wire::kImmediateBytes, swap32(value));
  }
  const Denial denial =
      qp_->memory().copy(request.extent.list, hw::local_read, offset, draft->payload);
  if (denial != Denial::none) return fail_at_cursor(send_fault(denial));
  egress.send(attributes.path);
  sent_up_to(next_psn_ + 1);
  return Step::done;
}

[[gnu::noinline, gnu::flatten]] Requester::Step Requester::send_packets(Request request) noexcept {
  std::uint32_t index = next_psn_ - cursor_.psn;
  // A copy checks only the SGEs that it takes from, and no part of a bad message may leave.
  if (index == 0) {
    const Denial denial = qp_->memory().check(request.extent.list, hw::local_read);
    if (denial != Denial::none) return fail_at_cursor(send_fault(denial));
  }
  Step step = Step::done;
  while (step == Step::done && index < request.packets) step = send_packet<false>(request, index++);
  return step;
}

inline Requester::Step Requester::send_request(const Request& request) noexcept {
  if (!reads_.empty()) {
    const bool fenced = hw::send::Fence::of(request.wqe.control) != 0;
    if (fenced && reads_.front().first < cursor_.psn) return Step::waiting;
    // Nothing follows an empty READ until it is answered: Linux's rxe refuses its repeat, and ends
    // the connection, if a READ or WRITE with data has come in between.
    if (reads_.back().message_length == 0 && reads_.back().first < cursor_.psn)
      return Step::waiting;
  }
  if (request.opcode == hw::Opcode::read) return send_read(request);
  return request.packets == 1 ? send_packet<true>(request, 0) : send_packets(request);
}

hw::Fault Requester::check_scatter_list(const Request& request, std::uint32_t& end) const noexcept {
  const WorkQueue& lists = qp_->reads();
  WqeExtent extent;
  if (!lists.measure_receive(scatter_cursor_, qp_->traits().receive_sges, extent) ||
      Psn(lists.read<hw::RecvWqe>(scatter_cursor_).read_psn) != cursor_.psn) [[unlikely]] {
    return hw::Fault::malformed_receive;
  }
  if (extent.list.length() != request.length) [[unlikely]]
    return hw::Fault::read_response_length;
  end = extent.end;
  return send_fault(qp_->memory().check(extent.list, hw::local_write));
}

[[gnu::noinline, gnu::flatten]] Requester::Step Requester::send_read(Request request) noexcept {
  const Attributes& attributes = qp_->attributes();
  Egress& egress = qp_->engine().egress();
  const std::uint32_t full_window = qp_->engine().adapter().window;
  const std::uint32_t part_packets = std::bit_floor(full_window / 2);
  if (attributes.max_rd_atomic == 0) return fail_at_cursor(hw::Fault::unsupported_wqe);

  for (std::uint32_t index = next_psn_ - cursor_.psn; index < request.packets;) {
    // A repeat ends where the first request did, or the responder would not know it.
    const std::uint32_t end_index =
        std::min(request.packets, round_down(index, part_packets) + part_packets);
    const Psn end = cursor_.psn + end_index;
    const bool is_new = next_psn_ == sent_end_;
    if (next_psn_ - unacked_ >= window_ || end - unacked_ > full_window) [[unlikely]]
      return Step::waiting;
    if (is_new && reads_.size() >= attributes.max_rd_atomic) [[unlikely]]
      return Step::waiting;
    if (egress.room(attributes.path.is_local()) == 0) [[unlikely]]
      return Step::no_room;
    const std::optional<Draft> draft = egress.draft(attributes.path,
                                                    {.opcode = wire::read_request,
                                                     .qp_number = attributes.peer,
                                                     .psn = next_psn_,
                                                     .wants_ack = true},
                                                    0);
    if (!draft) [[unlikely]]
      return Step::no_room;

    if (is_new) {
      std::uint32_t list_end = 0;
      if (const hw::Fault fault = check_scatter_list(request, list_end); fault != hw::Fault::none) {
        return fail_at_cursor(fault);
      }
      reads_.push_back({next_psn_, end, cursor_.psn, request.length, scatter_cursor_});
      if (end_index == request.packets) scatter_cursor_ = list_end;
    }
    const std::uint32_t offset = index * attributes.mtu;
    store(draft->extensions,
          reth_of(request.wqe, offset,
                  std::min(request.length, end_index * attributes.mtu) - offset));
    egress.send(attributes.path);
    sent_up_to(end);
    index = end_index;
  }
  return Step::done;
}

// The requests before a bad one finish first, so that they are reported as they really ended.
[[gnu::noinline, gnu::cold]] Requester::Step Requester::fail_at_cursor(hw::Fault fault) noexcept {
  if (oldest_.position == cursor_.position) {
    if (fault >= hw::Fault::send_rights && fault <= hw::Fault::send_key)
      qp_->count(Counter::requester_protection_errors);
    qp_->fail(Blame::oldest_send, fault);
  }
  return Step::waiting;
}

[[gnu::flatten]] bool Requester::transmit() noexcept {
  if (cursor_.position == qp_->sends().tail() || rnr_delay_) return true;
  qp_->engine().watch(*qp_);
  do {
    Request request;  // NOLINT(*-member-init): decode() fills it
    const hw::Fault fault = decode(request);
    const Step step = fault == hw::Fault::none ? send_request(request) : fail_at_cursor(fault);
    if (step != Step::done) return step == Step::waiting;
    cursor_ = {request.extent.end, next_psn_};
    if (cursor_.psn > frontier_.psn) frontier_ = cursor_;
  } while (cursor_.position != qp_->sends().tail());
  return true;
}

}  // namespace manaq::softnic
