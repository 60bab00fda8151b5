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
class SendQueue {
 public:
  struct Request {
    std::uint64_t wr_id;
    Psn last_psn;
    std::uint32_t signalled;
    ibv_wc_opcode opcode;
    std::uint32_t length;
    std::uint32_t end;       // of its WQE
    std::uint32_t read_end;  // of the read queue's WQEs up to here
  };

  explicit SendQueue(const QueuePairLayout& layout);

  void set_mtu(std::uint32_t bytes) noexcept;
  void start(Psn first) noexcept;
  void reset() noexcept;

  Posted post_rc(std::span<const SendRequest> requests) noexcept;
  Posted post_ud(std::span<const SendRequest> requests) noexcept;

  // Returns whether the CQE is of a kind that this queue knows.
  bool note(const hw::Cqe& cqe) noexcept {
    if (hw::cqe::Type::of(cqe.kind) != raw(hw::CqeType::acknowledged)) return note_other(cqe);
    if (hw::cqe::NakKind::of(cqe.value) == 0) note_done_before(Psn(cqe.sequence) + 1);
    return true;
  }

  // Retires the requests that are done. Returns false if `out`, which has room, fills up first.
  bool retire(Completions& out) noexcept;

  // Asks for the next CQE. Even an unsignalled request is waited for: only a CQE frees its space.
  void await_progress() noexcept {
    if (!is_rc()) return;
    const Psn psn =
        requests_.device_has_work() ? requests_[requests_.oldest()].last_psn : next_psn_;
    page_.ring(hw::kPsnDoorbell, hw::psn_doorbell(read_ring_.id(), psn));
  }

  [[nodiscard]] bool has_failure() const noexcept { return failure_ != hw::Fault::none; }
  hw::Fault take_failure() noexcept { return std::exchange(failure_, hw::Fault::none); }

  [[nodiscard]] bool is_rc() const noexcept { return rollback_ != nullptr; }
  [[nodiscard]] hw::QueueId id() const noexcept { return ring_.id(); }
  [[nodiscard]] hw::QueueId read_id() const noexcept { return read_ring_.id(); }
  [[nodiscard]] Outstanding<Request>& requests() noexcept { return requests_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint64_t doorbells() const noexcept { return doorbells_; }
  [[nodiscard]] std::uint64_t read_doorbells() const noexcept { return read_doorbells_; }

 private:
  class Batch;

  // A PSN that is stale, or that was never posted, says nothing.
  void note_done_before(Psn psn) noexcept {
    if (psn - undone_ <= next_psn_ - undone_) undone_ = psn;
  }
  bool note_other(const hw::Cqe& cqe) noexcept;
  void note_datagram_sent(const hw::Cqe& cqe) noexcept;

  WqeRing ring_;
  std::uint32_t start_ = 0;  // of the oldest WQE that the device owns
  std::uint32_t tail_ = 0;   // where the next WQE goes
  Psn next_psn_;
  Psn undone_;  // every earlier PSN is done
  std::uint32_t next_sequence_ = 1;
  std::uint32_t mtu_ = 0;
  std::uint32_t data_unit_ = 0;  // the MTU as a WQE's header has it
  unsigned forced_flags_;
  Outstanding<Request> requests_;
  bus::DoorbellPage page_;
  hw::Rollback* rollback_;
  hw::Fault failure_ = hw::Fault::none;  // of the oldest request that is not done
  bool is_gsi_;
  std::uint32_t max_sges_;
  std::uint64_t posted_ = 0;
  std::uint64_t doorbells_ = 0;

  WqeRing read_ring_;
  std::uint32_t read_start_ = 0;
  std::uint32_t read_tail_ = 0;
  std::uint32_t unannounced_reads_ = 0;
  std::uint32_t max_read_sges_;
  std::uint32_t max_psns_;  // in flight
  std::uint32_t vector_key_;
  std::uint64_t read_doorbells_ = 0;
};

[[gnu::always_inline]] inline bool SendQueue::retire(Completions& out) noexcept {
  const Psn undone = undone_;
  const std::uint32_t device_end = requests_.device_end();
  std::uint32_t index = requests_.oldest();
  const auto next_is_done = [&] {
    return index != device_end && requests_[index].last_psn < undone;
  };
  if (!next_is_done()) return true;

  const Request* request = nullptr;
  do {
    request = &requests_[index++];
    if (request->signalled == 0) continue;
    ibv_wc& completion = *out.next++;
    completion.wr_id = request->wr_id;
    completion.status = IBV_WC_SUCCESS;
    completion.opcode = request->opcode;
    completion.vendor_err = 0;
    completion.byte_len = request->length;
    completion.qp_num = requests_.qp_number();
    completion.wc_flags = 0;
    if (out.full()) break;
  } while (next_is_done());

  requests_.retired_up_to(index);
  start_ = request->end;
  read_start_ = request->read_end;
  if (is_rc()) rollback_->left = start_ / hw::kUnitBytes;
  return !next_is_done();
}

}  // namespace manaq::queues
