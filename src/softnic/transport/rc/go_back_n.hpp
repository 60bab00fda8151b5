#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "softnic/transport/rc/requester_base.hpp"
#include "softnic/transport/rc/responder_base.hpp"
#include "softnic/transport/rc/tail_probe.hpp"
#include "softnic/transport/tx_packet.hpp"

namespace manaq::softnic {

// RC's own recovery. The responder takes packets only in order, and after a loss the requester goes
// back to the oldest PSN that is not acknowledged. Neither keeps anything for a packet.
struct GoBackN {
  class Sender;
  class Receiver;
};

class GoBackN::Sender : public RequesterBase {
 public:
  static constexpr wire::Service kService = wire::Service::go_back_n;

  explicit Sender(QueuePair& qp) noexcept : RequesterBase(qp) {}
  void start(Psn first) noexcept;

  // False if the packet is dropped.
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;
  // False once no timer runs. Silence counts only up to `read_until`.
  [[nodiscard]] bool tick(Time now, Time read_until) noexcept;
  void on_congestion() noexcept;

 protected:
  // Going back moves the cursor, so nothing else is to send.
  [[nodiscard]] Step resend() const noexcept { return rnr_delay_ ? Step::waiting : Step::done; }
  [[nodiscard]] bool may_start(const SendWork& work) noexcept;
  [[nodiscard]] bool may_send() const noexcept { return next_ - unacked_ < window_; }
  // It asks for an ACK at the end of the window, and at each quarter.
  [[nodiscard]] Framing framing() const noexcept {
    return {kService, next_ + 1 - unacked_ == window_ ||
                          round_down(next_.value(), std::bit_ceil(window_ / 4)) == next_.value()};
  }
  [[nodiscard]] std::uint32_t end_of_part(std::uint32_t index) const noexcept;
  [[nodiscard]] bool may_ask(Psn end) const noexcept;
  static void on_sent(const SendWork& /*work*/) noexcept {}
  static void on_asked(Psn /*end*/) noexcept {}
  void move_cursor_to(SendPlace place) noexcept {
    cursor_ = place;
    if (place.psn > frontier_.psn) frontier_ = place;
  }

 private:
  void on_acknowledge(const wire::Packet& packet) noexcept;
  [[gnu::noinline, gnu::flatten]] void on_read_response(const wire::Packet& packet) noexcept;
  [[nodiscard, gnu::cold, gnu::noinline]] bool on_old_response(const wire::Packet& packet) noexcept;
  [[nodiscard]] bool acknowledge_before(Psn psn) noexcept;
  void advance_to(Psn psn) noexcept;
  void pass_wqes_before(Psn psn) noexcept;

  [[gnu::noinline]] void on_lost_response() noexcept;
  [[gnu::noinline]] void on_nak(std::uint8_t syndrome) noexcept;
  [[nodiscard]] bool may_probe() noexcept;
  void send_probe() noexcept;
  void go_back(std::uint32_t window) noexcept;
  void go_back_after_loss() noexcept;

  SendPlace frontier_;        // the first WQE that has never been sent whole
  std::uint32_t window_ = 0;  // shrinks on loss, and grows back to `congestion_`
  bool asked_again_ = false;  // for the response at `unacked_`
  // Progress only clears `waiting_since_`, and the next tick sets it: no packet reads the clock.
  std::optional<Time> waiting_since_;
  std::optional<Time> rnr_delay_;
  TailProbe probe_;
  std::optional<Psn> latest_ack_;  // unless it is long ago
};

class GoBackN::Receiver : public ResponderBase {
 public:
  static constexpr wire::Service kService = wire::Service::go_back_n;

  explicit Receiver(QueuePair& qp) noexcept : ResponderBase(qp) {}
  void start(Psn first) noexcept { expected_ = first; }
  void describe(hw::extension::QueryQpProgress::Response& progress) const noexcept;

 protected:
  [[nodiscard]] Admission admit(const wire::Packet& packet) noexcept;
  void on_refused() noexcept { awaiting_retry_ = true; }

  [[nodiscard]] bool locate(const wire::Packet& /*packet*/, Segment& segment) const noexcept {
    segment.offset = received_;
    return continues_message(segment.info);
  }
  [[nodiscard]] hw::Sge target_of(const wire::Packet& packet) noexcept {
    if (packet.info.first) target_ = packet.remote_memory();
    return target_;
  }
  [[nodiscard]] Verdict find_receive(const Segment& segment, WqeExtent& extent) const noexcept;
  [[nodiscard]] Verdict on_placed(const wire::Packet& packet, const Segment& segment,
                                  std::uint32_t receive_end) noexcept;

  [[nodiscard]] bool has_room_for(const Request& request) noexcept;
  [[nodiscard]] Verdict on_request(const wire::Packet& packet, const Request& request) noexcept;
  static void retire_waiting() noexcept {}

  [[nodiscard]] static std::uint32_t reply_bytes() noexcept { return 0; }
  static void finish_reply(const TxPacket& /*tx*/) noexcept {}

 private:
  [[gnu::cold, gnu::noinline]] void send_congestion_notice() noexcept;

  hw::Sge target_{};             // of the WRITE that is under way
  bool awaiting_retry_ = false;  // the peer has been sent a NAK for `expected_`
  Time next_notice_at_{};
};

}  // namespace manaq::softnic
