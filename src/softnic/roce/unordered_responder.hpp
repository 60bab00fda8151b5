#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/psn.hpp"
#include "hw/faults.hpp"
#include "softnic/roce/atomics.hpp"
#include "softnic/roce/packet.hpp"
#include "softnic/roce/psn_set.hpp"
#include "softnic/roce/small_queue.hpp"

namespace manaq::softnic {

class QueuePair;
enum class Blame : std::uint8_t;

// The responder of an out-of-order queue pair. It places on arrival, and retires in order.
//
// A payload goes straight to where its packet says. Every other effect (a completion, a READ, an
// atomic, an invalidation, an error) waits until all earlier PSNs are there. An early packet that
// cannot be placed is dropped, and is judged when it comes again in its turn.
class UnorderedResponder {
 public:
  UnorderedResponder(QueuePair& qp, std::uint32_t window, Psn first);

  // unordered_responder_arrivals.cpp
  [[nodiscard]] bool receive(const Packet& packet) noexcept;

  // unordered_responder_turns.cpp. False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;
  // The queue pair is failing. What it has delivered must not look lost to the peer.
  void send_last_ack() noexcept;
  [[nodiscard]] bool has_work() const noexcept { return sack_is_due_ || !answers_.empty(); }

 private:
  friend class Insight;

  // What a packet leaves behind for its retirement.
  struct Slot {
    wire::Shape shape;
    Psn receive;
    std::uint32_t offset;
    std::uint32_t length;
    std::uint32_t immediate;
  };

  // A READ or an atomic that waits for its turn.
  struct Fetch {
    Psn psn;
    Psn end;
    hw::Sge source;
    Memory::Update update;
  };

  struct Answer {
    Psn psn;  // of the next response
    Psn end;
    hw::Sge rest;
    std::optional<std::uint64_t> atomic_result;
    bool repeated;
  };

  struct Refusal {
    std::uint8_t syndrome;
    Blame blame;
    hw::Fault fault;  // none for an RNR
  };
  using Verdict = std::optional<Refusal>;

  [[nodiscard]] std::uint32_t window() const noexcept {
    return static_cast<std::uint32_t>(slots_.size());
  }
  [[nodiscard]] std::size_t index_of(Psn number) const noexcept {
    return number.value() & (window() - 1);
  }
  [[nodiscard]] Refusal invalid(const wire::Shape& shape) const noexcept;
  [[nodiscard]] bool continues_message(const Slot& slot) const noexcept;

  void on_duplicate(const Packet& packet) noexcept;
  [[nodiscard]] Verdict place(const Packet& packet) noexcept;
  [[nodiscard]] Verdict place_send(const Packet& packet, const Slot& slot) noexcept;
  [[nodiscard]] Verdict place_write(const Packet& packet, const Slot& slot) noexcept;
  [[nodiscard]] Verdict find_receive(Psn number, WqeExtent& extent) noexcept;
  [[nodiscard]] Verdict park(const Packet& packet) noexcept;
  [[nodiscard]] Fetch fetch_of(const Packet& packet) const noexcept;

  void retire() noexcept;
  [[nodiscard]] Verdict retire_data(const Slot& slot) noexcept;
  [[nodiscard]] Verdict retire_fetch(const Slot& slot) noexcept;
  [[gnu::cold]] void refuse(const Refusal& refusal) noexcept;
  [[nodiscard]] bool send(Answer& answer, std::int64_t& share) noexcept;
  [[nodiscard]] bool send_sack() noexcept;

  QueuePair& qp_;
  Psn base_;  // the first PSN that is not retired
  Psn end_;   // after the highest that has arrived
  PsnSet arrived_;
  std::uint32_t msn_ = 0;
  wire::Kind under_way_ = wire::Kind::unknown;  // the message whose last packet is not retired
  std::uint32_t received_ = 0;                  // of that message

  Psn next_receive_;                     // the number of the oldest receive WQE
  std::uint32_t measured_receives_ = 0;  // from that one on

  bool answering_ = false;  // nothing later retires until the newest READ has been read
  bool sack_is_due_ = false;
  std::uint32_t latest_ = 0;        // the SETH of that SACK
  std::optional<Refusal> refusal_;  // of the packet at `base_`

  std::vector<Slot> slots_;                      // by PSN
  std::vector<std::uint32_t> receive_ends_;      // by number
  SmallQueue<Fetch, kMaxReadsInFlight> parked_;  // by PSN
  SmallQueue<Answer, 2 * kMaxReadsInFlight> answers_;
  AtomicResults atomic_results_;
};

}  // namespace manaq::softnic
