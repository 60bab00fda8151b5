// The requester's sending: from WQEs to packets.
#include <algorithm>
#include <bit>

#include "softnic/roce/send_decoding.hpp"

namespace manaq::softnic {

Requester::Requester(QueuePair& qp) noexcept : qp_(&qp), reads_(qp.annex()->requested) {}

void Requester::start(Psn first) noexcept {
  *this = Requester(*qp_);
  oldest_.psn = cursor_.psn = frontier_.psn = first;
  unacked_ = next_psn_ = sent_end_ = reported_ = first;
  window_ = qp_->engine().adapter().window;
  congestion_ = CongestionWindow(window_);
}

inline void Requester::sent_up_to(Psn end) noexcept {
  next_psn_ = end;
  sent_end_ = std::max(sent_end_, end);
}

// `Whole` says that the packet is the whole of a plain message, which spares it most of this.
template <bool Whole>
Requester::Step Requester::send_packet(const SendWork& work, std::uint32_t index) noexcept {
  const Attributes& attributes = qp_->attributes();
  Egress& egress = qp_->engine().egress();
  const std::uint32_t in_flight = next_psn_ - unacked_;
  const std::uint32_t room = egress.room(attributes.path.is_local());
  if (in_flight >= window_) [[unlikely]]
    return Step::waiting;
  if (room == 0) [[unlikely]]
    return Step::no_room;

  const bool first = Whole || index == 0;
  const bool last = Whole || index + 1 == work.packets;
  const bool invalidates = !Whole && work.opcode == hw::Opcode::send_invalidate;
  const std::uint32_t offset = index * attributes.mtu;
  std::optional<Draft> draft = egress.draft(
      attributes.path,
      {.opcode = Whole ? wire::data_opcode(work.is_write() ? wire::write_first : wire::send_first,
                                           true, true, work.has_immediate())
                       : work.data_opcode(first, last),
       .qp_number = attributes.peer,
       .psn = next_psn_,
       // A peer need not acknowledge unasked. So ask before any pause, and each quarter window.
       .wants_ack = last || room == 1 || in_flight + 1 == window_ ||
                    round_down(next_psn_.value(), std::bit_ceil(window_ / 4)) == next_psn_.value(),
       .solicited = last && work.solicits()},
      last ? work.length - offset : attributes.mtu);
  if (!draft) [[unlikely]]
    return Step::no_room;

  if (first && work.is_write()) store(draft->extensions, work.reth(0, work.length));
  if (last && (work.has_immediate() || invalidates))
    store(draft->payload.data() - wire::kImmediateBytes, work.trailer());
  const Memory& memory = qp_->memory();
  const Denial denial = Whole ? draft->fill(memory, work.extent.list, hw::local_read, 0)
                              : work.fill(*draft, memory, offset);
  if (denial != Denial::none) return fail_at_cursor(send_fault(denial));
  egress.send(attributes.path, *draft);
  sent_up_to(next_psn_ + 1);
  return Step::done;
}

[[gnu::noinline, gnu::flatten]] Requester::Step Requester::send_packets(SendWork work) noexcept {
  std::uint32_t index = next_psn_ - cursor_.psn;
  // A copy checks only the SGEs that it takes from, and no part of a bad message may leave.
  if (index == 0) {
    const Denial denial = work.check_payload(qp_->memory());
    if (denial != Denial::none) return fail_at_cursor(send_fault(denial));
  }
  Step step = Step::done;
  while (step == Step::done && index < work.packets) step = send_packet<false>(work, index++);
  return step;
}

inline bool Requester::may_start(const SendWork& work) noexcept {
  if (reads_.empty()) return true;
  if (work.is_fenced() && reads_.front().first < cursor_.psn) return false;
  // Nothing follows an empty READ until it is answered: Linux's rxe refuses its repeat, and ends
  // the connection, if a READ or WRITE with data has come in between.
  return reads_.back().message_length != 0 || reads_.back().first >= cursor_.psn;
}

inline Requester::Step Requester::send_plain(const SendWork& work) noexcept {
  if (!may_start(work)) return Step::waiting;
  if (work.fetches()) return send_read(work);
  return work.packets == 1 ? send_packet<true>(work, 0) : send_packets(work);
}

inline void Requester::move_cursor_past(const SendWork& work) noexcept {
  const SendPlace next{work.extent.end, next_psn_};
  cursor_ = next;
  if (next.psn > frontier_.psn) frontier_ = next;
}

// The WQE at the cursor is not plain, or is wrong.
[[gnu::noinline, gnu::flatten]] Requester::Step Requester::send_any() noexcept {
  SendWork work;  // NOLINT(*-member-init): decode() fills it
  const hw::Fault fault = decode<Wqes::all>(*qp_, cursor_.position, cursor_.psn, work);
  if (fault != hw::Fault::none) return fail_at_cursor(fault);
  // Only if the driver has changed a WQE that is under way.
  if (next_psn_ - cursor_.psn >= work.packets) return fail_at_cursor(hw::Fault::wqe_length);
  if (!passes_memory_fence(*qp_, work) || !may_start(work)) return Step::waiting;
  const Step step = work.fetches() ? send_read(work) : send_packets(work);
  if (step == Step::done) move_cursor_past(work);
  return step;
}

[[gnu::noinline, gnu::flatten]] Requester::Step Requester::send_read(SendWork work) noexcept {
  const Attributes& attributes = qp_->attributes();
  Egress& egress = qp_->engine().egress();
  const std::uint32_t full_window = qp_->engine().adapter().window;
  const std::uint32_t part_packets = std::bit_floor(full_window / 2);
  if (attributes.max_rd_atomic == 0) return fail_at_cursor(hw::Fault::unsupported_wqe);

  for (std::uint32_t index = next_psn_ - cursor_.psn; index < work.packets;) {
    // A repeat ends where the first request did, or the responder would not know it.
    const std::uint32_t end_index =
        std::min(work.packets, round_down(index, part_packets) + part_packets);
    const Psn end = cursor_.psn + end_index;
    const bool is_new = next_psn_ == sent_end_;
    if (next_psn_ - unacked_ >= window_ || end - unacked_ > full_window) [[unlikely]]
      return Step::waiting;
    if (is_new && reads_.size() >= attributes.max_rd_atomic) [[unlikely]]
      return Step::waiting;
    if (egress.room(attributes.path.is_local()) == 0) [[unlikely]]
      return Step::no_room;
    const std::optional<Draft> draft = egress.draft(attributes.path,
                                                    {.opcode = work.fetch_opcode(),
                                                     .qp_number = attributes.peer,
                                                     .psn = next_psn_,
                                                     .wants_ack = true},
                                                    0);
    if (!draft) [[unlikely]]
      return Step::no_room;

    if (is_new) {
      std::uint32_t list_end = 0;
      if (const hw::Fault fault = check_scatter_list(*qp_, work, scatter_cursor_, list_end);
          fault != hw::Fault::none) {
        return fail_at_cursor(fault);
      }
      reads_.push_back(
          {next_psn_, end, cursor_.psn, work.length, scatter_cursor_, work.is_atomic()});
      if (end_index == work.packets) scatter_cursor_ = list_end;
    }
    const std::uint32_t offset = index * attributes.mtu;
    if (work.is_atomic()) {
      store(draft->extensions, work.atomic_eth());
    } else {
      store(draft->extensions,
            work.reth(offset, std::min(work.length, end_index * attributes.mtu) - offset));
    }
    egress.send(attributes.path, *draft);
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
    SendWork work;  // NOLINT(*-member-init): decode() fills it
    if (decode<Wqes::plain>(*qp_, cursor_.position, cursor_.psn, work) != hw::Fault::none ||
        next_psn_ - cursor_.psn >= work.packets) [[unlikely]] {
      if (const Step step = send_any(); step != Step::done) return step == Step::waiting;
      continue;
    }
    if (const Step step = send_plain(work); step != Step::done) return step == Step::waiting;
    move_cursor_past(work);
  } while (cursor_.position != qp_->sends().tail());
  return true;
}

}  // namespace manaq::softnic
