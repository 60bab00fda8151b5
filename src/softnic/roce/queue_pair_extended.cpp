// What lies off a queue pair's straight path: its memory queue, out-of-order delivery, and
// congestion.
#include <algorithm>

#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {
namespace {

// A sender acts on one a round trip, which is seldom shorter than this under congestion.
constexpr Time kBetweenNotices = std::chrono::microseconds(10);

}  // namespace

QueuePair::Mode QueuePair::find_mode() noexcept {
  if (!is_rc()) return Mode::datagrams;
  return unordered_ != nullptr || memory_queue_.requests().exists() ? Mode::extended : Mode::plain;
}

void QueuePair::go_unordered(std::uint32_t window, Psn rq_psn) {
  unordered_ =
      std::make_unique<Unordered>(Unordered{window, {*this, window}, {*this, window, rq_psn}});
  mode_ = find_mode();
}

bool QueuePair::ring_memory_queue(hw::QueueId id, std::uint64_t value) noexcept {
  WorkQueue& requests = memory_queue_.requests();
  if (hw::from_send_queue(id) != requests.source() || !requests.ring(value)) return false;
  engine_.schedule(*this);
  if (state_ == IBV_QPS_ERR) report_flushes();
  return true;
}

bool QueuePair::receive_extended(const Packet& packet) noexcept {
  using wire::Kind;
  const Kind kind = packet.shape.kind;
  if (kind == Kind::congestion_notice) {
    count(Counter::cnps_received);
    if (is_rc() && state_ == IBV_QPS_RTS && attributes_.path.is_return_of(packet))
      with_requester([](auto& requester) { requester.on_congestion(); });
    return true;
  }
  if (!is_rc() || kind == Kind::datagram || (kind == Kind::unordered) != (unordered_ != nullptr))
    return drop(Drop::qp_type);
  if (!memory_queue_.requests().empty()) engine_.schedule(*this);  // a fence may be passed now
  if (unordered_ == nullptr) return receive_in_order(packet);

  if (!admits(packet)) return false;
  if (packet.shape.unordered_kind <= Kind::atomic) return unordered_->responder.receive(packet);
  return state_ == IBV_QPS_RTS ? unordered_->requester.receive(packet) : drop(Drop::qp_state);
}

bool QueuePair::transmit_extended() noexcept {
  if (state_ == IBV_QPS_RTS) memory_queue_.run(oldest_psn());
  if (unordered_ == nullptr) return take_turns(requester_, responder_);
  return take_turns(unordered_->requester, unordered_->responder);
}

// The requester sets the pace of its requests, and of the responses that it asks for.
void QueuePair::on_marked(const Packet& packet) noexcept {
  if (packet.shape.kind == wire::Kind::read_response && state_ == IBV_QPS_RTS)
    requester_.on_congestion();
  if (packet.shape.kind > wire::Kind::write) return;
  Egress& egress = engine_.egress();
  const Time now = engine_.adapter().clock.now();
  if (now < next_notice_at_ || egress.room(attributes_.path.is_local()) == 0) return;
  const std::optional<Draft> draft = egress.draft(
      attributes_.path,
      {.opcode = wire::congestion_notice, .qp_number = attributes_.peer | wire::kBecn, .psn = {}},
      0);
  if (!draft) return;
  std::fill_n(draft->extensions, wire::kCongestionNoticeBytes, std::byte{0});
  egress.send(attributes_.path, *draft);
  next_notice_at_ = now + kBetweenNotices;
}

}  // namespace manaq::softnic
