#pragma once

#include <cstdint>
#include <optional>

#include "base/psn.hpp"
#include "hw/faults.hpp"
#include "softnic/clock.hpp"
#include "softnic/function/rings.hpp"
#include "softnic/roce/congestion_window.hpp"
#include "softnic/roce/packet.hpp"
#include "softnic/roce/send_work.hpp"
#include "softnic/roce/small_queue.hpp"
#include "softnic/roce/tail_probe.hpp"
#include "softnic/traits.hpp"

namespace manaq::softnic {

class QueuePair;

// The half of an RC queue pair that turns send WQEs into packets and sees them acknowledged.
//
// It keeps nothing per request: to go back after a loss, it reads the WQEs again.
//
//   oldest_        cursor_        frontier_                 WQEs
//      unacked_       next_psn_       sent_end_             PSNs
//   ---|--------------|---------------|---------------->
//   done     in flight   to send again     never sent
class Requester {
 public:
  // A READ request or an atomic on the wire. A READ longer than half the window is asked for in
  // parts, so that its responses keep to the window too.
  struct Read {
    Psn first;
    Psn end;
    Psn message_psn;
    std::uint32_t message_length;
    std::uint32_t scatter_position;
    bool atomic;
  };

  explicit Requester(QueuePair& qp) noexcept;

  void start(Psn first) noexcept;

  // requester_transmit.cpp. False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;

  // requester_responses.cpp
  [[nodiscard]] bool receive(const Packet& packet) noexcept;
  // The driver wants a CQE once everything through `psn` is done.
  void arm(Psn psn) noexcept;
  // Writes that CQE, asked for or not, if there is anything new to say.
  void report_progress() noexcept;

  // requester_recovery.cpp. False once no timer runs.
  [[nodiscard]] bool tick(Time now) noexcept;
  void on_congestion() noexcept;

  // The first PSN of the oldest request that is not done.
  [[nodiscard]] Psn oldest_psn() const noexcept { return oldest_.psn; }

 private:
  friend class Insight;

  enum class Step : std::uint8_t { done, no_room, waiting };

  [[nodiscard]] Step send_any() noexcept;
  [[nodiscard]] bool may_start(const SendWork& work) noexcept;
  [[nodiscard]] Step send_plain(const SendWork& work) noexcept;
  template <bool Whole>
  [[nodiscard]] Step send_packet(const SendWork& work, std::uint32_t index) noexcept;
  // These two take a copy, so that a short message's can stay in registers.
  [[nodiscard]] Step send_packets(SendWork work) noexcept;
  [[nodiscard]] Step send_read(SendWork work) noexcept;
  void move_cursor_past(const SendWork& work) noexcept;
  [[nodiscard]] Step fail_at_cursor(hw::Fault fault) noexcept;
  void sent_up_to(Psn end) noexcept;

  void on_acknowledge(const Packet& packet) noexcept;
  void on_read_response(const Packet& packet) noexcept;
  [[nodiscard]] bool acknowledge_before(Psn psn) noexcept;
  void advance_to(Psn psn) noexcept;
  void release_done_wqes() noexcept;

  [[nodiscard, gnu::cold, gnu::noinline]] bool on_old_response(const Packet& packet) noexcept;
  [[nodiscard]] bool may_probe() noexcept;
  void send_probe() noexcept;
  void on_lost_response() noexcept;
  void on_sequence_nak() noexcept;
  void on_rnr_nak(unsigned timer_code) noexcept;
  [[nodiscard]] bool use_retry() noexcept;
  void go_back(std::uint32_t window) noexcept;

  QueuePair* qp_;
  SendPlace oldest_;
  SendPlace cursor_;
  SendPlace frontier_;
  Psn unacked_;
  Psn next_psn_;
  Psn sent_end_;
  std::uint32_t window_ = 0;  // shrinks on loss, and grows back to `congestion_`
  CongestionWindow congestion_;

  std::optional<Psn> armed_;
  Psn reported_;  // `unacked_` as of the last CQE

  std::uint8_t retries_used_ = 0;
  std::uint8_t rnr_retries_used_ = 0;
  bool asked_again_ = false;  // for the response at `unacked_`
  // Progress only clears `waiting_since_`, and the next tick sets it: no packet reads the clock.
  std::optional<Time> waiting_since_;
  std::optional<Time> rnr_delay_;
  TailProbe probe_;
  std::optional<Psn> latest_ack_;  // unless it is long ago

  std::uint32_t scatter_cursor_ = 0;  // in the read queue: the list of the next new READ
  ReadQueue<Read> reads_;
};

}  // namespace manaq::softnic
