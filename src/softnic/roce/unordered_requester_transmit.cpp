// An out-of-order requester's sending: first what is lost, then what is new.
#include <algorithm>
#include <bit>

#include "softnic/roce/send_decoding.hpp"
#include "softnic/roce/unordered_requester.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kMostPacketsOfARead = 64;

}  // namespace

void UnorderedRequester::start(Psn first) noexcept {
  oldest_.psn = cursor_.psn = undone_ = passed_ = next_ = next_receive_ = reported_ = first;
  congestion_ = CongestionWindow(std::min(window(), qp_.engine().adapter().window));
}

const UnorderedRequester::Fetch& UnorderedRequester::fetch_of(Psn psn) noexcept {
  std::uint32_t index = 0;
  while (fetches_[index].end <= psn) ++index;
  return fetches_[index];
}

inline bool UnorderedRequester::may_fly(std::uint32_t packets) const noexcept {
  return flying_.size() == 0 || flying_.size() + packets <= congestion_.packets();
}

inline void UnorderedRequester::launch(Psn psn) noexcept {
  Slot& slot = slot_of(psn);
  slot.order = ++sendings_;
  slot.overtaken_at.reset();
  flying_.add(psn);
  lost_.remove(psn);
}

// The requests before a bad one finish first, so that they are reported as they really ended.
[[gnu::noinline]] UnorderedRequester::Step UnorderedRequester::fail_in_turn(
    const SendPlace& place, hw::Fault fault) noexcept {
  if (oldest_.position == place.position) {
    if (fault >= hw::Fault::send_rights && fault <= hw::Fault::send_key)
      qp_.count(Counter::requester_protection_errors);
    qp_.fail(Blame::oldest_send, fault);
  }
  return Step::waiting;
}

inline UnorderedRequester::Step UnorderedRequester::send_data(const SendWork& work,
                                                              Psn psn) noexcept {
  const Attributes& attributes = qp_.attributes();
  Egress& egress = qp_.engine().egress();
  const std::uint32_t room = egress.room(attributes.path.is_local());
  if (room == 0) return Step::no_room;
  const Slot& slot = slot_of(psn);
  const bool resent = psn != next_;
  const std::uint32_t index = psn - slot.message.psn;
  const bool last = index + 1 == work.packets;
  const std::uint32_t offset = index * attributes.mtu;
  // A peer does not acknowledge unasked. So ask before any pause, and each quarter window.
  const bool pauses =
      room == 1 || flying_.size() + 1 >= congestion_.packets() || psn + 1 - undone_ == window();
  std::optional<Draft> draft = egress.draft(
      attributes.path,
      {.opcode = wire::unordered(work.data_opcode(index == 0, last)),
       .qp_number = attributes.peer,
       .psn = psn,
       .wants_ack = last || resent || pauses ||
                    (psn.value() & (std::bit_ceil(congestion_.packets() / 4) - 1)) == 0,
       .solicited = last && work.solicits()},
      last ? work.length - offset : attributes.mtu);
  if (!draft) return Step::no_room;

  store(draft->extensions,
        wire::Oeth{swap32((resent ? wire::kResent : 0) | slot.receive.value()), swap32(offset)});
  if (work.is_write()) store(draft->extensions + sizeof(wire::Oeth), work.reth(0, work.length));
  if (last && (work.has_immediate() || work.opcode == hw::Opcode::send_invalidate))
    store(draft->payload.data() - wire::kImmediateBytes, work.trailer());
  const Denial denial = work.fill(*draft, qp_.memory(), offset);
  if (denial != Denial::none) return fail_in_turn(slot.message, send_fault(denial));
  egress.send(attributes.path, *draft);
  launch(psn);
  return Step::done;
}

// Asks for the responses from `first` to `end`.
UnorderedRequester::Step UnorderedRequester::send_fetch(const SendWork& work, Psn first,
                                                        Psn end) noexcept {
  const Attributes& attributes = qp_.attributes();
  Egress& egress = qp_.engine().egress();
  if (egress.room(attributes.path.is_local()) == 0) return Step::no_room;
  const std::optional<Draft> draft = egress.draft(
      attributes.path,
      {.opcode = wire::unordered(work.fetch_opcode()), .qp_number = attributes.peer, .psn = first},
      0);
  if (!draft) return Step::no_room;
  const Psn message(hw::send::FirstPsn::of(work.wqe.control));
  const std::uint32_t offset = (first - message) * attributes.mtu;
  if (work.is_atomic()) {
    store(draft->extensions, work.atomic_eth());
  } else {
    store(draft->extensions,
          work.reth(offset, std::min(work.length, (end - message) * attributes.mtu) - offset));
  }
  egress.send(attributes.path, *draft);
  return Step::done;
}

[[gnu::noinline]] UnorderedRequester::Step UnorderedRequester::resend(Psn psn) noexcept {
  const Slot& slot = slot_of(psn);
  SendWork work;  // NOLINT(*-member-init): decode() fills it
  hw::Fault fault = decode<Wqes::all>(qp_, slot.message.position, slot.message.psn, work);
  // Only if the driver has changed a WQE that is under way.
  if (fault == hw::Fault::none &&
      (psn - slot.message.psn >= work.packets || work.fetches() != slot.awaits_response))
    fault = hw::Fault::wqe_length;
  if (fault != hw::Fault::none) return fail_in_turn(slot.message, fault);

  const Resent why = probe_ == psn ? Resent::as_probe : Resent::as_lost;
  Psn end = psn + 1;
  if (slot.awaits_response) {
    // A request that is not known to have been retired goes whole. Of another, a run is asked for.
    const Fetch& fetch = fetch_of(psn);
    const bool whole = passed_ <= fetch.first;
    const auto is_wanted = [&](Psn other) {
      return why == Resent::as_probe ? slot_of(other).awaits_response : lost_.has(other);
    };
    while (end != fetch.end && (whole || is_wanted(end))) ++end;
    if (whole) psn = fetch.first;
  }
  const Step step = slot.awaits_response ? send_fetch(work, psn, end) : send_data(work, psn);
  if (step != Step::done) return step;
  qp_.count(why == Resent::as_probe ? Counter::requester_timeouts
                                    : Counter::requester_implicit_naks);
  for (; psn != end; ++psn) {
    if (work.fetches()) launch(psn);
    slot_of(psn).resent = why;
  }
  return Step::done;
}

inline UnorderedRequester::Step UnorderedRequester::send_new_data(const SendWork& work,
                                                                  Time now) noexcept {
  // A copy checks only the SGEs that it takes from, and no part of a bad message may leave.
  if (next_ == cursor_.psn && work.packets > 1) {
    const Denial denial = work.check_payload(qp_.memory());
    if (denial != Denial::none) return fail_in_turn(cursor_, send_fault(denial));
  }
  for (; next_ - cursor_.psn < work.packets; ++next_) {
    if (next_ - undone_ == window() || !may_fly(1)) return Step::waiting;
    slot_of(next_) = {cursor_, next_receive_, 0, now, std::nullopt, Resent::never, false};
    if (const Step step = send_data(work, next_); step != Step::done) return step;
  }
  if (work.opcode != hw::Opcode::write) ++next_receive_;
  return Step::done;
}

[[gnu::noinline]] UnorderedRequester::Step UnorderedRequester::send_new_fetch(const SendWork& work,
                                                                              Time now) noexcept {
  const std::uint32_t slots = qp_.attributes().max_rd_atomic;
  if (slots == 0) return fail_in_turn(cursor_, hw::Fault::unsupported_wqe);
  std::uint32_t list_end = 0;
  while (next_ - cursor_.psn < work.packets) {
    const std::uint32_t packets =
        std::min({work.packets - (next_ - cursor_.psn), kMostPacketsOfARead,
                  std::max(congestion_.packets() / 2, 1U)});
    const Psn end = next_ + packets;
    if (fetches_.size() >= slots || end - undone_ > window() || !may_fly(packets))
      return Step::waiting;
    if (const hw::Fault fault = check_scatter_list(qp_, work, scatter_cursor_, list_end);
        fault != hw::Fault::none)
      return fail_in_turn(cursor_, fault);
    if (const Step step = send_fetch(work, next_, end); step != Step::done) return step;
    fetches_.push_back({next_, end, work.length, scatter_cursor_, work.is_atomic()});
    for (; next_ != end; ++next_) {
      slot_of(next_) = {cursor_, next_receive_, 0, now, std::nullopt, Resent::never, true};
      launch(next_);
    }
  }
  scatter_cursor_ = list_end;
  return Step::done;
}

// Sends what is left of the WQE at the cursor.
inline UnorderedRequester::Step UnorderedRequester::send_new(Time now) noexcept {
  SendWork work;  // NOLINT(*-member-init): decode() fills it
  const hw::Fault fault = decode<Wqes::all>(qp_, cursor_.position, cursor_.psn, work);
  if (fault != hw::Fault::none) return fail_in_turn(cursor_, fault);
  if (next_ - cursor_.psn >= work.packets) return fail_in_turn(cursor_, hw::Fault::wqe_length);
  // Packets may land in any order, so a fence waits for everything, and not only for READs.
  if (!passes_memory_fence(qp_, work) || (work.is_fenced() && undone_ < cursor_.psn))
    return Step::waiting;
  const Step step = work.fetches() ? send_new_fetch(work, now) : send_new_data(work, now);
  if (step == Step::done) cursor_ = {work.extent.end, next_};
  return step;
}

[[gnu::flatten]] bool UnorderedRequester::transmit() noexcept {
  if (probe_) {
    const Step step = *probe_ < undone_ || (*probe_ < passed_ && !slot_of(*probe_).awaits_response)
                          ? Step::done
                          : resend(*probe_);
    if (step == Step::no_room) return false;
    probe_.reset();
    if (step == Step::waiting) return true;
  }
  // After an RNR or a failure, only the responses that are still owed are worth asking for.
  const bool is_held = peer_lacks_receive_ || failure_;
  for (const Psn end = is_held ? passed_ : next_; lost_.size() != 0 && may_fly(1);) {
    const Psn psn = lost_.next(undone_, end);
    if (psn == end) break;
    if (const Step step = resend(psn); step != Step::done) return step == Step::waiting;
  }
  if (is_held || lost_.size() != 0 || cursor_.position == qp_.sends().tail()) return true;

  const Time now = qp_.engine().adapter().clock.now();
  if (undone_ == next_) heard_at_ = progress_at_ = now;
  qp_.engine().watch(qp_);
  do {
    if (const Step step = send_new(now); step != Step::done) return step == Step::waiting;
  } while (cursor_.position != qp_.sends().tail());
  return true;
}

}  // namespace manaq::softnic
