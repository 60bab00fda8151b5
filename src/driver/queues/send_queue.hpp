#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>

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
// the `note_` functions take that down; `retire` then hands out the completions, over as many polls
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

  void note_acknowledged(const hw::Cqe& cqe) noexcept {
    if (hw::cqe::NakKind::of(cqe.value) == 0) note_done_before(Psn(cqe.sequence) + 1);
    must_arm_ = is_rc();
  }
  void note_datagram_sent(const hw::Cqe& cqe) noexcept;
  void note_error(const hw::Cqe& cqe) noexcept;
  [[nodiscard]] bool has_failure() const noexcept { return failure_ != hw::Fault::none; }

  // Returns false if `out` filled up first.
  bool retire(Completions& out) noexcept;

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
  void arm(Psn psn) noexcept {
    page_.ring(hw::kPsnDoorbell, hw::psn_doorbell(read_ring_.id(), psn));
  }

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
  bool must_arm_ = false;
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

inline bool SendQueue::retire(Completions& out) noexcept {
  const Psn undone = undone_;
  const std::uint32_t device_end = requests_.device_end();
  std::uint32_t index = requests_.oldest();
  bool finished = true;
  for (; index != device_end; ++index) {
    const Request& request = requests_[index];
    if (request.last_psn >= undone) break;
    if (request.signalled == 0) continue;
    if (out.full()) {
      finished = false;
      break;
    }
    ibv_wc& completion = *out.next++;
    completion.wr_id = request.wr_id;
    completion.status = IBV_WC_SUCCESS;
    completion.opcode = request.opcode;
    completion.vendor_err = 0;
    completion.byte_len = request.length;
    completion.qp_num = requests_.qp_number();
    completion.wc_flags = 0;
  }

  if (index != requests_.oldest()) {
    const Request& last = requests_[index - 1];
    requests_.retired_up_to(index);
    start_ = last.end;
    read_start_ = last.read_end;
    if (is_rc()) rollback_->left = last.end / hw::kUnitBytes;
  }
  if (!finished) return false;
  if (has_failure()) [[unlikely]] {
    if (requests_.device_has_work()) {
      if (out.full()) return false;
      requests_.fail_oldest(failure_, out);
    }
    failure_ = hw::Fault::none;
    return true;
  }
  if (must_arm_) {
    // Even an unsignalled request is waited for: only a CQE frees its space.
    must_arm_ = false;
    arm(index != device_end ? requests_[index].last_psn : next_psn_);
  }
  return true;
}

}  // namespace manaq::queues
