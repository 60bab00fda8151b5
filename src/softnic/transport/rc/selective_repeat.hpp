#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "softnic/transport/rc/psn_set.hpp"
#include "softnic/transport/rc/requester_base.hpp"
#include "softnic/transport/rc/responder_base.hpp"
#include "softnic/transport/rc/round_trip.hpp"
#include "softnic/transport/tx_packet.hpp"

namespace manaq::softnic {

// The recovery of an out-of-order queue pair: only what is lost is sent again.
struct SelectiveRepeat {
  class Sender;
  class Receiver;
};

//        unacked_          passed_             next_
//   ------|-----------------|-------------------|---------> PSNs
//   done    but for READ      flying, lost, or    never sent
//           responses, done   known to be there
//
// A packet is lost once it has been overtaken, and has not come in the time that reordering takes.
class SelectiveRepeat::Sender : public RequesterBase {
 public:
  static constexpr wire::Service kService = wire::Service::selective_repeat;

  Sender(QueuePair& qp, std::uint32_t window) : RequesterBase(qp), slots_(window) {}
  void start(Psn first) noexcept;

  // selective_repeat_responses.cpp. False if the packet is dropped.
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;
  // selective_repeat_sender.cpp. False once no timer runs. Silence counts only up to `read_until`.
  [[nodiscard]] bool tick(Time now, Time read_until) noexcept;
  void on_congestion() noexcept;
  void describe(hw::extension::QueryQpProgress::Response& progress) const noexcept;

  [[nodiscard]] std::uint32_t window() const noexcept {
    return static_cast<std::uint32_t>(slots_.size());
  }

 protected:
  [[nodiscard]] Step resend() noexcept;
  // Packets may land in any order, so a fence waits for everything, and not only for READs.
  [[nodiscard]] bool may_start(const SendWork& work) const noexcept {
    return !work.is_fenced() || unacked_ >= cursor_.psn;
  }
  [[nodiscard]] bool may_send() const noexcept { return may_ask(next_ + 1); }
  [[nodiscard]] Framing framing() const noexcept;
  [[nodiscard]] std::uint32_t end_of_part(std::uint32_t index) const noexcept;
  [[nodiscard]] bool may_ask(Psn end) const noexcept {
    return end - unacked_ <= window() && may_fly(end - next_);
  }
  void on_sent(const SendWork& work) noexcept;
  void on_asked(Psn end) noexcept;
  void move_cursor_to(SendPlace place) noexcept { cursor_ = place; }

 private:
  enum class Resent : std::uint8_t { never, as_lost, as_probe };

  // One PSN: a packet to send, or a response to get.
  struct Slot {
    SendPlace message;
    Psn receive;          // the number of the one that its message takes, or the next would
    std::uint32_t order;  // of its latest sending, among all
    Time first_sent_at;
    Time overtaken_at;
    bool is_overtaken;
    Resent resent;
    bool is_response;
    bool awaits_response;
  };

  // The peer has ended the connection at a PSN. What comes before that may still be answered.
  struct Failure {
    Psn psn;
    hw::Fault fault;
    Time since;
  };

  [[nodiscard]] Slot& slot_of(Psn psn) noexcept { return slots_[psn.value() & (window() - 1)]; }
  [[nodiscard]] const RdAtomic& read_of(Psn psn) noexcept;
  [[nodiscard]] bool may_fly(std::uint32_t packets) const noexcept {
    return flying_.size() == 0 || flying_.size() + packets <= congestion_.packets();
  }
  [[nodiscard]] static bool is_after(std::uint32_t order, std::uint32_t other) noexcept {
    return static_cast<std::int32_t>(order - other) > 0;
  }

  void launch_new(Psn psn, bool is_response) noexcept;
  void launch(Psn psn) noexcept;
  [[nodiscard, gnu::noinline]] Step resend_lost() noexcept;
  [[nodiscard]] Step resend(Psn psn, Resent why) noexcept;

  [[nodiscard]] bool on_sack(const wire::Packet& packet, Time now) noexcept;
  [[nodiscard]] bool on_response(const wire::Packet& packet, Time now) noexcept;
  void note_latest(std::uint32_t seth, Time now) noexcept;
  void note_arrivals(Psn base, std::span<const std::byte> bitmap) noexcept;
  [[gnu::noinline]] void note_nak(std::uint8_t syndrome, Time now) noexcept;
  void note_mistake() noexcept;
  void land(Psn psn) noexcept;
  void note_delivery(std::uint32_t order) noexcept;
  void pass_to(Psn psn, Time now) noexcept;
  void advance(Time now) noexcept;

  void find_losses(Time now) noexcept;
  [[gnu::noinline]] void note_loss(Psn psn) noexcept;
  [[nodiscard]] Psn best_probe() noexcept;
  void probe(Psn psn, Time now) noexcept;

  Psn passed_;  // the responder has retired, and answered, all before it
  Psn next_receive_;
  std::vector<Slot> slots_;  // by PSN
  PsnSet flying_;
  PsnSet lost_;
  std::uint32_t sendings_ = 0;
  std::uint32_t delivered_ = 0;  // the latest sending that is known to have arrived
  // The latest sending of a request that the responder lacked. What was sent before it may have
  // waited for it, and says nothing of the round trip.
  std::uint32_t repaired_ = 0;

  std::uint32_t recent_losses_ = 0;
  std::uint32_t counting_losses_since_ = 0;  // a sending
  RoundTrip round_trip_;
  Time sending_at_{};  // when this turn to send began
  Time heard_at_{};
  Time progress_at_{};
  std::optional<Psn> probe_;  // goes whatever the window says
  std::optional<Time> rnr_until_;
  bool peer_lacks_receive_ = false;  // for `passed_`, so only probes go
  std::optional<Failure> failure_;
};

// It places on arrival, and retires in order. A payload goes straight to where its packet says.
// Every other effect (a completion, a READ, an atomic, an invalidation, an error) waits until all
// earlier PSNs are there.
class SelectiveRepeat::Receiver : public ResponderBase {
 public:
  static constexpr wire::Service kService = wire::Service::selective_repeat;

  Receiver(QueuePair& qp, std::uint32_t window)
      : ResponderBase(qp), segments_(window), receive_ends_(window) {}
  void start(Psn first) noexcept { expected_ = end_ = next_receive_ = first; }
  void describe(hw::extension::QueryQpProgress::Response& progress) const noexcept;

 protected:
  [[nodiscard]] Admission admit(const wire::Packet& packet) noexcept;
  static void on_refused() noexcept {}

  [[nodiscard]] bool locate(const wire::Packet& packet, Segment& segment) const noexcept;
  [[nodiscard]] static hw::Sge target_of(const wire::Packet& packet) noexcept {
    return packet.remote_memory(sizeof(wire::Oeth));
  }
  [[nodiscard]] Verdict find_receive(const Segment& segment, WqeExtent& extent) noexcept;
  [[nodiscard]] Verdict on_placed(const wire::Packet& packet, const Segment& segment,
                                  std::uint32_t receive_end) noexcept;

  [[nodiscard]] bool has_room_for(const Request& request) const noexcept;
  [[nodiscard]] Verdict on_request(const wire::Packet& packet, const Request& request) noexcept;
  void retire_waiting() noexcept;

  [[nodiscard]] std::uint32_t reply_bytes() const noexcept { return window() / 8; }
  void finish_reply(const TxPacket& tx) noexcept;

 private:
  [[nodiscard]] std::uint32_t window() const noexcept {
    return static_cast<std::uint32_t>(segments_.size());
  }
  [[nodiscard]] std::size_t index_of(Psn number) const noexcept {
    return number.value() & (window() - 1);
  }
  [[nodiscard]] bool is_next(const Segment& segment) const noexcept {
    return continues_message(segment.info) && segment.offset == received_ &&
           segment.receive == next_receive_;
  }
  [[nodiscard]] Verdict retire_segment(const Segment& segment) noexcept;
  [[nodiscard]] Verdict retire_request(const wire::OpcodeInfo& info) noexcept;

  Psn end_;  // after the highest PSN that has arrived
  PsnSet arrived_;
  Psn next_receive_;                     // the number of the oldest receive WQE
  std::uint32_t measured_receives_ = 0;  // from that one on
  std::uint32_t latest_ = 0;             // the SETH of the next SACK

  std::vector<Segment> segments_;                  // by PSN; of a request, only `info`
  std::vector<std::uint32_t> receive_ends_;        // by number
  SmallQueue<Request, kMaxReadsInFlight> parked_;  // by PSN
};

}  // namespace manaq::softnic
