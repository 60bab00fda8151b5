#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "driver/queues/layout.hpp"
#include "driver/queues/outstanding.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "hw/entries.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {

// Writes receive WQEs, and turns their CQEs into completions.
class ReceiveQueue {
 public:
  struct Request {
    std::uint64_t wr_id;
    std::uint32_t end;  // of its WQE
  };

  explicit ReceiveQueue(const QueuePairLayout& layout);

  Posted post(std::span<const RecvRequest> requests) noexcept;

  // Completes the oldest receive, if the CQE reports its success. `out` has room.
  bool complete(const hw::Cqe& cqe, Completions& out) noexcept {
    const std::uint32_t kind = hw::cqe::Type::of(cqe.kind) - first_type_;
    if (kind >= types_.size() || round_down(cqe.position, hw::kUnitBytes) != start_ ||
        !requests_.device_has_work()) [[unlikely]] {
      return false;
    }
    const Request& request = requests_[requests_.oldest()];
    requests_.retired_up_to(requests_.oldest() + 1);
    start_ = request.end;

    const Type& type = types_[kind];
    *out.next++ = {
        .wr_id = request.wr_id,
        .status = IBV_WC_SUCCESS,
        .opcode = type.opcode,
        .vendor_err = 0,
        .byte_len = cqe.value,
        // An invalidated key shares the field, and is in host order.
        .imm_data = type.flags == IBV_WC_WITH_INV ? cqe.immediate : swap32(cqe.immediate),
        .qp_num = requests_.qp_number(),
        .src_qp = cqe.sequence & source_qp_mask_,
        .wc_flags = type.flags,
        .pkey_index = 0,
        .slid = 0,
        .sl = 0,
        .dlid_path_bits = 0,
    };
    return true;
  }

  void reset() noexcept;

  [[nodiscard]] hw::QueueId id() const noexcept { return ring_.id(); }
  [[nodiscard]] Outstanding<Request>& requests() noexcept { return requests_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint64_t doorbells() const noexcept { return doorbells_; }

 private:
  // What a type of CQE reports.
  struct Type {
    ibv_wc_opcode opcode;
    unsigned flags;
  };
  static const std::array<Type, 4> kRcTypes;
  static const std::array<Type, 2> kUdTypes;

  Posted post_up_to_one_doorbell(std::span<const RecvRequest> requests) noexcept;

  WqeRing ring_;
  std::uint32_t start_ = 0;  // of the oldest WQE that the device owns
  std::uint32_t tail_ = 0;   // where the next WQE goes
  Outstanding<Request> requests_;
  bus::DoorbellPage page_;
  std::span<const Type> types_;
  std::uint32_t first_type_;
  std::uint32_t source_qp_mask_;
  std::uint32_t doorbell_count_mask_;  // a UD doorbell counts no WQEs
  std::uint32_t max_sges_;
  std::uint64_t posted_ = 0;
  std::uint64_t doorbells_ = 0;
};

}  // namespace manaq::queues
