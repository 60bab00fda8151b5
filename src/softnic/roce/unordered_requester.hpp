#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "softnic/roce/congestion_window.hpp"
#include "softnic/roce/packet.hpp"
#include "softnic/roce/psn_set.hpp"
#include "softnic/roce/round_trip.hpp"
#include "softnic/roce/send_work.hpp"
#include "softnic/roce/small_queue.hpp"

namespace manaq::softnic {

class QueuePair;

// The requester of an out-of-order queue pair. It sends again only what is lost.
//
//        undone_           passed_             next_
//   ------|-----------------|-------------------|---------> PSNs
//   done    but for READ      flying, lost, or    never sent
//           responses, done   known to be there
//
// A packet is lost once it has been overtaken, and has not come in the time that reordering takes.
class UnorderedRequester {
 public:
  UnorderedRequester(QueuePair& qp, std::uint32_t window) : qp_(qp), slots_(window) {}

  // unordered_requester_transmit.cpp. False if it ran out of room with more to send.
  void start(Psn first) noexcept;
  [[nodiscard]] bool transmit() noexcept;

  // unordered_requester_responses.cpp
  [[nodiscard]] bool receive(const Packet& packet) noexcept;
  // As a plain requester's.
  void arm(Psn psn) noexcept;
  void report_progress() noexcept;
  [[nodiscard]] Psn oldest_psn() const noexcept { return oldest_.psn; }

  // unordered_requester_recovery.cpp. False once no timer runs.
  [[nodiscard]] bool tick(Time now) noexcept;
  void on_congestion() noexcept;

 private:
  friend class Insight;

  enum class Step : std::uint8_t { done, no_room, waiting };
  enum class Resent : std::uint8_t { never, as_lost, as_probe };

  // One PSN: a packet to send, or a response to get.
  struct Slot {
    SendPlace message;
    Psn receive;          // the number of the one that its message takes, or the next would
    std::uint32_t order;  // of its latest sending, among all
    Time first_sent_at;
    std::optional<Time> overtaken_at;
    Resent resent;
    bool awaits_response;
  };

  // A READ request or an atomic on the wire.
  struct Fetch {
    Psn first;
    Psn end;
    std::uint32_t message_length;
    std::uint32_t scatter_position;
    bool atomic;
  };

  // The peer has ended the connection at a PSN. What comes before that may still be answered.
  struct Failure {
    Psn psn;
    hw::Fault fault;
    Time since;
  };

  [[nodiscard]] std::uint32_t window() const noexcept {
    return static_cast<std::uint32_t>(slots_.size());
  }
  [[nodiscard]] Slot& slot_of(Psn psn) noexcept { return slots_[psn.value() & (window() - 1)]; }
  [[nodiscard]] const Fetch& fetch_of(Psn psn) noexcept;
  [[nodiscard]] bool may_fly(std::uint32_t packets) const noexcept;

  [[nodiscard]] Step resend(Psn psn) noexcept;
  [[nodiscard]] Step send_new(Time now) noexcept;
  [[nodiscard]] Step send_new_data(const SendWork& work, Time now) noexcept;
  [[nodiscard]] Step send_new_fetch(const SendWork& work, Time now) noexcept;
  [[nodiscard]] Step send_data(const SendWork& work, Psn psn) noexcept;
  [[nodiscard]] Step send_fetch(const SendWork& work, Psn first, Psn end) noexcept;
  void launch(Psn psn) noexcept;
  [[gnu::cold]] Step fail_in_turn(const SendPlace& place, hw::Fault fault) noexcept;

  [[nodiscard]] bool on_sack(const Packet& packet, Time now) noexcept;
  [[nodiscard]] bool on_response(const Packet& packet, Time now) noexcept;
  void note_latest(std::uint32_t seth, Time now) noexcept;
  void note_arrivals(Psn base, std::span<const std::byte> bitmap) noexcept;
  void note_nak(std::uint8_t syndrome, Time now) noexcept;
  void land(Psn psn) noexcept;
  void note_delivery(std::uint32_t order) noexcept;
  void pass_to(Psn psn, Time now) noexcept;
  void advance(Time now) noexcept;

  void find_losses(Time now) noexcept;
  void note_loss(Psn psn) noexcept;
  void wait_for_receive(unsigned timer_code, Time now) noexcept;
  [[nodiscard]] Psn best_probe() noexcept;
  void probe(Psn psn, Time now) noexcept;

  QueuePair& qp_;
  SendPlace oldest_;
  SendPlace cursor_;  // the WQE that `next_` belongs to
  Psn undone_;
  Psn passed_;  // the responder has retired, and answered, all before it
  Psn next_;
  Psn next_receive_;
  std::vector<Slot> slots_;  // by PSN
  PsnSet flying_;
  PsnSet lost_;
  std::uint32_t sendings_ = 0;
  std::uint32_t delivered_ = 0;  // the latest sending that is known to have arrived

  std::optional<Psn> armed_;
  Psn reported_;  // `undone_` as of the last CQE

  CongestionWindow congestion_;
  std::uint32_t recent_losses_ = 0;
  std::uint32_t counting_losses_since_ = 0;  // a sending
  RoundTrip round_trip_;
  Time heard_at_{};
  Time progress_at_{};
  std::optional<Psn> probe_;  // goes whatever the window says
  std::optional<Time> rnr_until_;
  bool peer_lacks_receive_ = false;  // for `passed_`, so only probes go
  std::uint8_t retries_used_ = 0;
  std::uint8_t rnr_retries_used_ = 0;
  std::optional<Failure> failure_;

  std::uint32_t scatter_cursor_ = 0;  // in the read queue: the list of the next new READ
  SmallQueue<Fetch, kMaxReadsInFlight> fetches_;
};

}  // namespace manaq::softnic
