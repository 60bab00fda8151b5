#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "base/psn.hpp"
#include "base/small_queue.hpp"
#include "hw/faults.hpp"
#include "softnic/memory/keys.hpp"
#include "softnic/queues/rings.hpp"
#include "softnic/transport/errors.hpp"
#include "softnic/transport/rc/rd_atomic_tables.hpp"
#include "softnic/transport/rc/response_pacer.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {

class QueuePair;

// What a responder keeps and does under either policy of recovery: it retires the peer's requests,
// in order and once each, and answers READs and atomics.
class ResponderBase {
 public:
  // The responses to a READ or an atomic that are still to be sent.
  struct Answer {
    hw::Sge rest;
    Psn psn;  // of the next
    Psn end;
    std::uint32_t msn;
    bool started;
    bool repeated;
    std::optional<std::uint64_t> atomic_result = {};
  };

  [[nodiscard]] bool has_work() const noexcept { return reply_is_due_ || !answers_.empty(); }
  void on_congestion(Time now) noexcept { pacer_.on_congestion(now); }
  // False once no timer runs.
  [[nodiscard]] bool tick(Time now) noexcept;

 protected:
  // What becomes of a packet, by its PSN.
  enum class Admission : std::uint8_t { accepted, duplicate, out_of_sequence, too_early };
  enum class Step : std::uint8_t { done, no_room, waiting };

  // Of the packet at `expected_`. It goes out behind the answers to earlier READs.
  struct Nak {
    std::uint8_t syndrome;
    ErrorTarget target = ErrorTarget::nobody;
    hw::Fault fault = hw::Fault::none;  // any other ends the connection
  };
  // An optional Nak in one register. g++ passes std::optional through the stack a byte at a time,
  // and reading that back waits for the payload's stores.
  class Verdict {
   public:
    Verdict(std::nullopt_t /*none*/) noexcept {}
    Verdict(Nak nak) noexcept : bits_(std::bit_cast<std::uint32_t>(nak)) {}
    explicit operator bool() const noexcept { return bits_ != 0; }  // no NAK has the syndrome 0
    Nak operator*() const noexcept { return std::bit_cast<Nak>(bits_); }

   private:
    std::uint32_t bits_ = 0;
  };

  // A packet of a SEND or a WRITE, apart from its payload.
  struct Segment {
    wire::OpcodeInfo info;
    std::uint32_t offset;  // in its message
    std::uint32_t length;
    std::uint32_t immediate;  // or the key to invalidate
    Psn receive;              // the number of its message's, for selective repeat
    std::uint32_t mark;       // for its CQE
  };

  // A READ or an atomic.
  struct Request {
    Psn psn;
    Psn end;
    hw::Sge source;
    std::optional<Memory::Update> update;
  };

  explicit ResponderBase(QueuePair& qp) noexcept;

  [[nodiscard]] bool has_failed() const noexcept { return nak_ && nak_->fault != hw::Fault::none; }
  // One reply stands for all since the last: it is sent at the end of the burst.
  void reply() noexcept;
  [[gnu::cold, gnu::noinline]] void refuse(Nak nak) noexcept;
  [[nodiscard]] Nak invalid(const wire::OpcodeInfo& info) const noexcept;

  // Measures the receive WQE at `position`.
  [[nodiscard]] Verdict find_receive_at(std::uint32_t position, WqeExtent& extent) const noexcept;
  [[nodiscard]] bool continues_message(const wire::OpcodeInfo& info) const noexcept {
    return under_way_ == (info.first ? wire::Kind::unknown : info.kind);
  }
  // The segment is the one at `expected_`, and has been placed. Its receive WQE ends there.
  [[nodiscard]] Verdict retire(const Segment& segment, std::uint32_t receive_end) noexcept;

  [[nodiscard]] Request request_in(const wire::Packet& packet) const noexcept;
  [[nodiscard]] bool is_allowed(const Request& request) const noexcept;
  // The request is the one at `expected_`, and `answers_` has room.
  [[nodiscard]] Verdict execute(const Request& request) noexcept;
  // False if it is dropped.
  [[nodiscard]] bool answer_again(const Request& request) noexcept;
  // Sends the oldest answer, or as much of it as `share` allows while others wait.
  [[nodiscard, gnu::noinline, gnu::flatten]] Step send_answer(wire::Service service,
                                                              std::int64_t& share) noexcept;

  QueuePair* qp_;
  Psn expected_;                                // the first PSN that is not retired
  std::uint32_t msn_ = 0;                       // counts the requests that are complete
  std::uint32_t received_ = 0;                  // of the message that is under way
  wire::Kind under_way_ = wire::Kind::unknown;  // its kind
  bool reply_is_due_ = false;
  std::optional<Nak> nak_;
  ReadQueue<Answer> answers_;  // by PSN

 private:
  [[nodiscard]] bool may_repeat(const Request& request) const noexcept;

  AtomicResults atomic_results_;
  ResponsePacer pacer_;
};

}  // namespace manaq::softnic
