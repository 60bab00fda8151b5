#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "base/lazy_zeroed.hpp"
#include "hw/doorbell.hpp"
#include "hw/faults.hpp"
#include "hw/transitions.hpp"
#include "softnic/memory/keys.hpp"
#include "softnic/queues/notifying_queues.hpp"
#include "softnic/transport/attributes.hpp"
#include "softnic/transport/datagrams.hpp"
#include "softnic/transport/error_history.hpp"
#include "softnic/transport/errors.hpp"
#include "softnic/transport/memory_queue.hpp"
#include "softnic/transport/rc/reliable_connection.hpp"
#include "softnic/transport/scheduler.hpp"
#include "softnic/transport/shared_receives.hpp"
#include "softnic/transport/unreliable_connection.hpp"

namespace manaq::softnic {

// Of the last packet of a connection's message that takes a receive.
inline hw::CqeType cqe_type_of(const wire::OpcodeInfo& info) noexcept {
  if (info.kind == wire::Kind::write) return hw::CqeType::write_imm;
  if (info.invalidates) return hw::CqeType::send_invalidate;
  return info.immediate ? hw::CqeType::send_imm : hw::CqeType::send;
}

// The device's end of a queue pair: its queues and state, which the transport's parts work on.
class QueuePair : public Scheduled {
 public:
  struct Parts {
    hw::QpKind kind;
    std::uint32_t number;
    std::uint32_t source_number;  // that its datagrams name
    hw::DoorbellPageId page;
    std::shared_ptr<const ProtectionDomain> domain;
    std::shared_ptr<CompletionQueue> send_cq;
    std::shared_ptr<CompletionQueue> receive_cq;
    WorkQueue sends;
    WorkQueue receives;
    WorkQueue reads = {};  // RC: the scatter lists of READs
    WorkQueue memory_requests = {};
    std::shared_ptr<EventQueue> errors;
    bool error_cqes;
    std::uint32_t offered_window = 0;  // of out-of-order delivery
  };

  // What a queue pair needs only for READs, atomics and trouble.
  struct ColdState {
    ReadTable<RequesterBase::RdAtomic> requested;
    ReadTable<ResponderBase::Answer> answered;
    ReadTable<AtomicResults::Result> atomic_results;
    Stats stats;
  };

  QueuePair(Scheduler& scheduler, Parts parts);
  ~QueuePair();

  // The transition has been checked. The PSNs count on the way into RTR and RTS.
  void move_to(ibv_qp_state state, const Attributes& attributes, Psn rq_psn, Psn sq_psn) noexcept;

  // These two are for RESET. Its own receive queue is then no longer used.
  void share_receives(std::shared_ptr<SharedReceives> shared);
  void give_details() noexcept { solicited_mark_ = hw::extension::kSolicitedCqe; }
  [[nodiscard]] bool shares_receives() const noexcept { return shared_ != nullptr; }
  // Just before the move to RTR: it then delivers out of order, until RESET.
  void use_selective_repeat(std::uint32_t window);
  [[nodiscard]] std::uint32_t offered_window() const noexcept { return parts_.offered_window; }
  // Zero while it delivers in order.
  [[nodiscard]] std::uint32_t selective_repeat_window() const noexcept;
  [[nodiscard]] hw::extension::QueryQpProgress::Response progress() const noexcept;
  [[nodiscard]] const ErrorHistory& history() const noexcept { return history_; }

  // False if the doorbell makes no sense.
  [[nodiscard]] bool ring(std::uint32_t offset, std::uint64_t value) noexcept;
  // False if the packet is dropped.
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;
  // False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;
  // False once no timer runs.
  [[nodiscard]] bool tick(Time now) noexcept;

  // Whether its last turn found that the reader of its frames has stopped.
  [[nodiscard]] bool has_stalled_route() const noexcept { return route_.flow().is_stalled; }
  // Where its frames go: for UD, those of the datagram at hand.
  [[nodiscard]] Route& route() noexcept { return route_; }
  // For RC, before anything is sent, and outside `transmit` and `tick`, which do so themselves.
  void find_route() noexcept {
    scheduler_.port().route(route_, attributes_.path, attributes_.peer);
  }
  // A packet for the peer of an RC queue pair. `fields.qp_number` has only the flags beside it.
  [[nodiscard]] std::optional<TxPacket> start_packet(BthFields fields,
                                                     std::uint32_t payload_bytes) noexcept {
    fields.qp_number |= attributes_.peer;
    return scheduler_.writer().start(route_, attributes_.path, fields, payload_bytes);
  }
  void send(const TxPacket& tx) noexcept { scheduler_.writer().send(route_, attributes_.path, tx); }

  // The entry of the P_Key table under which the packet is let in, if it is.
  [[nodiscard]] std::optional<std::uint16_t> pkey_index_for(
      const wire::Packet& packet) const noexcept {
    if (packet.pkey == hw::kDefaultPkey && attributes_.pkey_index == 0) [[likely]]
      return 0;
    return look_up_pkey(swap16(packet.pkey));
  }

  // Fails it, if it is connected to that process, which has been killed.
  [[gnu::cold]] void give_up_on(PeerId peer) noexcept {
    if (is_rc() && is_ready() && route_.peer == peer)
      give_up_on_peer(state_ == IBV_QPS_RTS && !sends().empty());
  }
  // Moves the queue pair to ERR, or with Traits::stops_only_requester perhaps back to RTR.
  [[gnu::cold]] void fail(ErrorTarget target, hw::Fault fault) noexcept;

  // The fault that such a NAK stands for.
  [[nodiscard, gnu::cold]] hw::Fault count_fatal_nak(std::uint8_t syndrome) const noexcept;

  [[nodiscard]] bool has_receive() const noexcept {
    return !parts_.receives.empty() || (shared_ != nullptr && shared_->can_take());
  }
  // Where the oldest receive WQE starts, or the queue's tail if there is none.
  [[nodiscard]] std::uint32_t next_receive() noexcept {
    if (receives().empty() && shared_ != nullptr) [[unlikely]]
      take_shared_receive();
    return receives().head();
  }
  // Measures it, for UD and UC. If false, the packet has been dropped or the queue pair has failed.
  [[nodiscard]] bool find_unreliable_receive(WqeExtent& extent) noexcept {
    const std::uint32_t position = next_receive();
    if (receives().empty()) return drop(Drop::no_receive);
    if (receives().measure_receive(position, traits().receive_sges, extent)) return true;
    count(Counter::malformed_receive_wqes);
    fail(ErrorTarget::oldest_receive, hw::Fault::malformed_receive);
    return false;
  }
  // Leaves the receive that it has just found to whichever queue pair gets the next message.
  void leave_receive() noexcept {
    if (shared_ != nullptr) shared_->put_back(receives());
  }
  // What goes beside the type of the packet's CQE.
  [[nodiscard]] std::uint32_t mark_of(const wire::Packet& packet) const noexcept {
    return packet.is_solicited() ? solicited_mark_ : 0;
  }
  // Completes the oldest receive, whose WQE ends at `end`.
  void complete_receive(std::uint32_t end, CqeFields cqe) noexcept {
    cqe.position = receives().head();
    receives().release_up_to(end);
    parts_.receive_cq->push(receives().source(), cqe);
  }

  // The same for RC, whose CQE waits for the acknowledgement.
  void defer_receive(std::uint32_t end, CqeFields cqe) noexcept {
    cqe.position = receives().head();
    receives().release_up_to(end);
    DeferredCompletions& deferred = scheduler_.writer().deferred();
    deferred.add(unacknowledged_, *parts_.receive_cq, receives().source(), cqe);
    if (deferred.full()) [[unlikely]]
      complete_unacknowledged();
  }
  // A packet has just been sent that acknowledges the messages before `end`.
  void acknowledged_before(Psn end) noexcept {
    PacketWriter& writer = scheduler_.writer();
    if (!PacketWriter::can_send(attributes_.path)) [[unlikely]]
      return;
    writer.deferred().move_before(end, unacknowledged_, writer.after_flush(route_));
  }

  [[nodiscard]] hw::QpKind kind() const noexcept { return parts_.kind; }
  [[nodiscard]] std::uint32_t number() const noexcept { return parts_.number; }
  [[nodiscard]] std::uint32_t source_number() const noexcept { return parts_.source_number; }
  [[nodiscard]] const ProtectionDomain* domain() const noexcept { return parts_.domain.get(); }
  [[nodiscard]] hw::DoorbellPageId page() const noexcept { return parts_.page; }
  [[nodiscard]] ibv_qp_state state() const noexcept { return state_; }
  [[nodiscard]] bool has_failed_requester() const noexcept { return send_side_reported_; }
  [[nodiscard]] const Attributes& attributes() const noexcept { return attributes_; }
  [[nodiscard]] Scheduler& scheduler() const noexcept { return scheduler_; }
  [[nodiscard]] const Traits& traits() const noexcept { return scheduler_.shared().traits; }
  [[nodiscard]] const LazyZeroed<ColdState>& cold() const noexcept { return cold_; }
  [[nodiscard]] const Memory& memory() const noexcept { return memory_; }
  [[nodiscard]] WorkQueue& sends() noexcept { return parts_.sends; }
  [[nodiscard]] WorkQueue& receives() noexcept { return parts_.receives; }
  [[nodiscard]] WorkQueue& reads() noexcept { return parts_.reads; }
  [[nodiscard]] MemoryQueue& memory_queue() noexcept { return memory_queue_; }
  [[nodiscard]] CompletionQueue& send_cq() const noexcept { return *parts_.send_cq; }

  [[nodiscard, gnu::cold]] bool drop(Drop reason) const noexcept {
    history_.note(reason);
    return scheduler_.stats().drop(reason);
  }
  void count(Counter counter) const noexcept {
    scheduler_.stats().add(counter);
    if (ErrorHistory::keeps(counter)) history_.note(counter, parts_.sends, parts_.receives);
  }

 private:
  using InOrder = ReliableConnection<GoBackN>;
  // It is several times as large, and few queue pairs have it.
  using OutOfOrder = std::unique_ptr<ReliableConnection<SelectiveRepeat>>;

  // Only of an RC queue pair.
  template <class Transport, class Action>
  static decltype(auto) with_rc(Transport& transport, Action action) noexcept {
    if (auto* in_order = std::get_if<InOrder>(&transport)) [[likely]]
      return action(*in_order);
    return action(**std::get_if<OutOfOrder>(&transport));
  }
  void start_transport() noexcept;
  [[nodiscard]] Psn oldest_psn() noexcept;
  void report_progress() noexcept;
  [[nodiscard]] bool is_ready() const noexcept {
    return state_ == IBV_QPS_RTS || state_ == IBV_QPS_RTR;
  }
  template <class Policy>
  [[nodiscard]] bool receive(ReliableConnection<Policy>& rc, const wire::Packet& packet) noexcept;
  [[nodiscard, gnu::noinline]] bool receive_other(const wire::Packet& packet) noexcept;
  template <class Policy>
  [[nodiscard]] bool transmit(ReliableConnection<Policy>& rc) noexcept;
  [[nodiscard, gnu::noinline]] bool transmit_other() noexcept;
  [[nodiscard, gnu::noinline]] bool ring_memory_queue(hw::QueueId id, std::uint64_t value) noexcept;
  void report_memory_side(hw::Fault fault) noexcept;
  [[nodiscard]] bool is_rc() const noexcept { return parts_.kind == hw::QpKind::rc; }
  [[nodiscard, gnu::noinline]] std::optional<std::uint16_t> look_up_pkey(
      std::uint16_t pkey) const noexcept;
  [[nodiscard]] std::size_t most_receives() const noexcept {
    return is_rc() ? parts_.receives.bytes() / hw::kUnitBytes : 0;
  }
  [[gnu::noinline]] void take_shared_receive() noexcept;
  void flush_shared_receive(std::uint32_t position) const noexcept;
  [[gnu::cold]] void raise(ibv_event_type event) const noexcept;
  // Whether a packet of its peer may come in while it is not in RTS.
  [[nodiscard, gnu::noinline]] bool admit_before_rts(const wire::Packet& packet) noexcept;
  [[nodiscard]] bool admit(const wire::Packet& packet) noexcept;
  [[gnu::cold, gnu::noinline]] void complete_unacknowledged() noexcept;
  // Its peer's process has ended.
  [[gnu::cold, gnu::noinline]] void give_up_on_peer(bool has_requests) noexcept;
  void stop_receiving() noexcept;
  void reset() noexcept;
  void report_send_side(hw::Fault fault) noexcept;
  void report_receive_side(hw::Fault fault) noexcept;
  void report_flushes() noexcept;

  Scheduler& scheduler_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  bool has_memory_requests_ = false;  // as far as the straight path need know
  bool send_side_reported_ = false;
  bool receive_side_reported_ = false;
  bool has_heard_peer_ = false;      // in RTR
  std::uint8_t solicited_mark_ = 0;  // not 0 if the driver has asked for details
  DeferredCompletions::List unacknowledged_;
  Route route_;
  Attributes attributes_;
  Memory memory_;
  Parts parts_;
  std::unique_ptr<SharedReceives::Member> shared_;
  LazyZeroed<ColdState> cold_;
  std::variant<std::monostate, InOrder, OutOfOrder, Datagrams, UnreliableConnection> transport_;
  MemoryQueue memory_queue_{*this, parts_.memory_requests};
  mutable ErrorHistory history_{cold_->stats};
};

inline bool QueuePair::ring(std::uint32_t offset, std::uint64_t value) noexcept {
  if (state_ == IBV_QPS_RESET) return false;
  const hw::QueueId id{static_cast<std::uint32_t>(hw::doorbell::Queue::of(value))};
  const bool for_reads = is_rc() && hw::from_receive_queue(id) == reads().source();
  if (offset == hw::kSqDoorbell) {
    if (hw::from_send_queue(id) != sends().source()) [[unlikely]]
      return ring_memory_queue(id, value);
    if (!sends().ring(value)) return false;
    scheduler_.schedule(*this);
  } else if (offset == hw::kRqDoorbell) {
    if (!for_reads && (hw::from_receive_queue(id) != receives().source() || shares_receives()))
      return false;
    if (!(for_reads ? reads() : receives()).ring(value)) return false;
  } else if (offset == hw::kPsnDoorbell && for_reads) {
    const Psn psn(static_cast<std::uint32_t>(hw::doorbell::Tail::of(value)));
    if (!send_side_reported_) with_rc(transport_, [psn](auto& rc) { rc.requester.arm(psn); });
  } else {
    return false;
  }
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    report_flushes();
  return true;
}

inline bool QueuePair::admit(const wire::Packet& packet) noexcept {
  if (!is_ready()) return drop(Drop::qp_state);
  if (!pkey_index_for(packet)) return drop(Drop::pkey);
  if (!attributes_.path.is_return_of(packet)) return drop(Drop::wrong_peer);
  return state_ == IBV_QPS_RTS || admit_before_rts(packet);
}

template <class Policy>
bool QueuePair::receive(ReliableConnection<Policy>& rc, const wire::Packet& packet) noexcept {
  if (!admit(packet)) [[unlikely]]
    return false;
  if (packet.info.is_request()) return rc.responder.receive(packet);
  if (has_memory_requests_) [[unlikely]]
    scheduler_.schedule(*this);  // a fence may be passed now
  return rc.requester.receive(packet);
}

inline bool QueuePair::receive(const wire::Packet& packet) noexcept {
  const wire::Service service = packet.info.service;
  if (auto* rc = std::get_if<InOrder>(&transport_);
      rc != nullptr && service == wire::Service::go_back_n) [[likely]]
    return receive(*rc, packet);
  if (auto* ud = std::get_if<Datagrams>(&transport_);
      ud != nullptr && service == wire::Service::datagram)
    return is_ready() ? ud->receive(packet) : drop(Drop::qp_state);
  return receive_other(packet);
}

template <class Policy>
bool QueuePair::transmit(ReliableConnection<Policy>& rc) noexcept {
  if (has_memory_requests_ && state_ == IBV_QPS_RTS) [[unlikely]] {
    memory_queue_.run(rc.requester.oldest_psn());
    has_memory_requests_ = !memory_queue_.requests().empty();
  }
  if (!is_ready()) [[unlikely]]
    return true;
  find_route();
  if (route_.way == Route::Way::lost) [[unlikely]] {
    const bool has_requests = state_ == IBV_QPS_RTS && !sends().empty();
    if (has_requests || rc.responder.has_work()) give_up_on_peer(has_requests);
    return true;
  }
  // Either half can end in ERR.
  const auto request = [&] { return state_ != IBV_QPS_RTS || rc.requester.transmit(); };
  const auto respond = [&] {
    return !rc.responder.has_work() || !is_ready() || rc.responder.transmit();
  };
  const std::uint32_t room = scheduler_.writer().room();
  // An acknowledgement may fit where a long request does not.
  const bool has_responded = rc.responder_goes_first && respond();
  const bool has_requested = (has_responded || !rc.responder_goes_first) && request();
  if ((rc.responder_goes_first ? has_responded : respond()) && has_requested) return true;
  // So that neither starves the other. A turn with no room was no turn.
  if (scheduler_.writer().room() != room) rc.responder_goes_first = !rc.responder_goes_first;
  return false;
}

inline bool QueuePair::transmit() noexcept {
  if (auto* rc = std::get_if<InOrder>(&transport_)) [[likely]]
    return transmit(*rc);
  if (auto* ud = std::get_if<Datagrams>(&transport_))
    return state_ != IBV_QPS_RTS || ud->transmit();
  return transmit_other();
}

inline bool QueuePair::tick(Time now) noexcept {
  if (!is_ready()) return false;
  find_route();
  if (route_.way == Route::Way::lost) [[unlikely]] {
    scheduler_.schedule(*this);
    return false;
  }
  return with_rc(transport_, [&](auto& rc) {
    const bool paces = rc.responder.tick(now);
    // A peer that is slow to read, or is stopped in a debugger, has lost nothing, and hardware
    // would answer for it.
    const Time read_until = route_.ring != nullptr ? route_.ring->read_until(now) : now;
    return (state_ == IBV_QPS_RTS && rc.requester.tick(now, read_until)) || paces;
  });
}

}  // namespace manaq::softnic
