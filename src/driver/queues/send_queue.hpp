#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <utility>

#include "base/psn.hpp"
#include "driver/queues/layout.hpp"
#include "driver/queues/outstanding.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "hw/doorbell.hpp"
#include "hw/entries.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {

// Writes send WQEs, and retires them as the device reports progress.
//
// The device reports no single request. A CQE says that everything through some PSN is done, and
// `note` takes that down; `retire` then hands out the completions, over as many polls
// as it takes.
//
// A request of the memory queue has no PSN. It borrows the next one, whose send waits for it, until
// a CQE of its own says that it is done; then it takes the one before. So all retire in one order.
class SendQueue {
 public:
  struct Request {
    Request* next = nullptr;
    std::uint64_t wr_id = 0;
    Psn last_psn = {};
    std::uint32_t signalled = 0;
    ibv_wc_opcode opcode = {};
    std::uint32_t length = 0;
    std::uint32_t end = 0;       // of its WQE
    std::uint32_t read_end = 0;  // of the read queue's WQEs up to here
    // Only of a request of the memory queue.
    Psn number = {};
    bool fenced = false;
    bool noted = false;  // as done
  };

  explicit SendQueue(const QueuePairLayout& layout);

  void set_mtu(std::uint32_t bytes) noexcept;
  void start(Psn first) noexcept;
  void reset() noexcept;

  Posted post(std::span<const SendRequest> requests) noexcept {
    if (format_ == Format::variable) [[likely]]
      return post_variable(requests);
    if (format_ == Format::datagram) return post_datagrams(requests);
    return format_ == Format::fixed ? post_fixed(requests) : post_with_inline(requests);
  }

  // From now on, the newest request that each CQE retires completes even if it is unsignalled.
  void report_progress() noexcept { reports_progress_ = true; }

  void note(const hw::Cqe& cqe) noexcept {
    if (hw::cqe::Type::of(cqe.kind) != raw(hw::CqeType::acknowledged)) {
      note_other(cqe);
    } else if (hw::cqe::NakKind::of(cqe.value) == 0) {
      note_done_before(Psn(cqe.sequence) + 1);
    }
  }

  // Retires the requests that are done, until `out`, which has room, is full.
  void retire(Completions& out) noexcept;
  [[nodiscard]] bool has_more_to_retire() const noexcept {
    return requests_.device_has_work() && requests_.oldest()->last_psn < undone_;
  }
  // Tells the device which WQEs it need never send again.
  void publish_retired() noexcept {
    if (is_rc()) rollback_->left = requests_.retired()->end / hw::kUnitBytes;
  }

  // Asks for the next CQE. Even an unsignalled request is waited for: only a CQE frees its space.
  void await_progress() noexcept {
    if (!is_rc()) return;
    const Psn psn = requests_.device_has_work() ? requests_.oldest()->last_psn : next_psn_;
    page_.ring(hw::kPsnDoorbell, hw::psn_doorbell(read_ring_.id(), psn));
  }

  [[nodiscard]] bool has_failure() const noexcept { return failure_ != hw::Fault::none; }
  hw::Fault take_failure() noexcept { return std::exchange(failure_, hw::Fault::none); }

  [[nodiscard]] bool is_rc() const noexcept { return rollback_ != nullptr; }
  [[nodiscard]] bool is_connected() const noexcept {
    return is_rc() || transport_ == Transport::uc;
  }
  [[nodiscard]] hw::QueueId id() const noexcept { return ring_.id(); }
  [[nodiscard]] hw::QueueId read_id() const noexcept { return read_ring_.id(); }
  [[nodiscard]] Outstanding<Request>& requests() noexcept { return requests_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint64_t doorbells() const noexcept { return doorbells_; }
  [[nodiscard]] std::uint64_t read_doorbells() const noexcept { return read_doorbells_; }

 private:
  friend class Inspector;

  class Batch;
  class VariableBatch;
  class FixedBatch;
  enum class Format : std::uint8_t { variable, fixed, datagram, with_inline };
  static Format format_of(const QueuePairLayout& layout) noexcept;

  struct MemoryQueue {
    std::uint32_t tail = 0;
    std::uint32_t rung = 0;
    Psn next_number{1};
  };

  Posted post_variable(std::span<const SendRequest> requests) noexcept;
  Posted post_datagrams(std::span<const SendRequest> requests) noexcept;
  Posted post_fixed(std::span<const SendRequest> requests) noexcept;
  Posted post_with_inline(std::span<const SendRequest> requests) noexcept;
  Posted post_fixed_with_inline(std::span<const SendRequest> requests) noexcept;

  // A PSN that is stale, or that was never posted, says nothing.
  void note_done_before(Psn psn) noexcept {
    if (psn > undone_ && psn <= next_psn_) undone_ = psn;
  }
  void note_other(const hw::Cqe& cqe) noexcept;
  void note_datagram_sent(const hw::Cqe& cqe) noexcept;
  void note_signalled_sent() noexcept;
  void note_error(const hw::Cqe& cqe) noexcept;
  // Takes down that the memory requests are done, oldest first, for as long as `is_done` says so.
  // Returns the first that is not.
  template <class Predicate>
  const Request* note_memory_done(Predicate is_done) noexcept;

  WqeRing ring_;
  Psn next_psn_;
  Psn undone_;  // every earlier PSN is done
  std::uint64_t posted_ = 0;
  std::uint32_t next_sequence_ = 1;
  std::uint32_t mtu_ = 0;
  std::uint32_t data_unit_ = 0;  // the MTU as a WQE's header has it
  unsigned forced_flags_;
  Outstanding<Request> requests_;
  bus::DoorbellPage page_;
  hw::Rollback* rollback_;
  hw::Fault failure_ = hw::Fault::none;  // of the oldest request that is not done
  Format format_;
  Transport transport_;
  bool reports_progress_ = false;
  std::uint32_t max_sges_;
  std::uint64_t doorbells_ = 0;

  WqeRing read_ring_;
  std::uint32_t read_tail_ = 0;
  std::uint32_t unannounced_reads_ = 0;
  std::uint32_t max_read_sges_;
  std::uint32_t max_psns_;  // in flight
  std::uint32_t vector_key_;
  std::uint64_t read_doorbells_ = 0;

  std::uint32_t max_inline_bytes_;
  RcFeatures features_;
  std::uint32_t fixed_bytes_;
  std::uint32_t fixed_slots_;
  std::uint16_t next_read_number_ = 1;
  unsigned fence_for_memory_ = 0;  // IBV_SEND_FENCE, if the newest request is a memory request
  WqeRing memory_ring_;
  MemoryQueue memory_;
  hw::Rollback unread_rollback_;  // stands in where the device has none
};

inline void SendQueue::retire(Completions& out) noexcept {
  const Psn undone = undone_;
  const std::uint32_t qp_number = requests_.qp_number();
  Request* done = requests_.retired();
  const auto has_more = [&] {
    return done != requests_.device_newest() && done->next->last_psn < undone;
  };
  while (has_more()) {
    done = done->next;
    if (done->signalled == 0) {
      while (done->signalled == 0 && has_more()) done = done->next;
      if (done->signalled == 0 && !reports_progress_) break;
    }
    ibv_wc& completion = *out.next++;
    completion.wr_id = done->wr_id;
    completion.status = IBV_WC_SUCCESS;
    completion.opcode = done->opcode;
    completion.vendor_err = 0;
    completion.byte_len = done->length;
    completion.qp_num = qp_number;
    completion.wc_flags = 0;
    if (out.full()) break;
  }
  requests_.retired_through(done);
}

}  // namespace manaq::queues
