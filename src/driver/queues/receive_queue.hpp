#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "driver/queues/layout.hpp"
#include "driver/queues/outstanding.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "hw/doorbell.hpp"
#include "hw/entries.hpp"
#include "hw/extensions.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {

// Writes receive WQEs, and turns their CQEs into completions.
class ReceiveQueue {
 public:
  struct Request {
    Request* next = nullptr;
    std::uint64_t wr_id = 0;
    std::uint32_t end = 0;  // of its WQE
  };

  explicit ReceiveQueue(const QueuePairLayout& layout);

  Posted post(std::span<const RecvRequest> requests) noexcept {
    if (requests.size() > hw::kMaxWqesPerRqDoorbell && doorbell_count_mask_ != 0) [[unlikely]]
      return post_in_parts(requests);
    return post_and_ring(requests);
  }

  // Completes the oldest receive, if the CQE reports its success and nothing else, and the receive
  // is the queue pair's own. `out` has room.
  bool complete(const hw::Cqe& cqe, Completions& out) noexcept {
    if (kind_of(cqe) >= plain_types_ || !is_for_oldest(cqe)) [[unlikely]]
      return false;
    report(cqe, retire_oldest(), out);
    return true;
  }

  // The parts of that, for the other CQEs.
  [[nodiscard]] bool is_success(const hw::Cqe& cqe) const noexcept {
    return kind_of(cqe) < types_.size();
  }
  [[nodiscard]] bool is_for_oldest(const hw::Cqe& cqe) const noexcept {
    return round_down(cqe.position, hw::kUnitBytes) == requests_.retired()->end &&
           requests_.device_has_work();
  }
  // Returns its `wr_id`.
  std::uint64_t retire_oldest() noexcept {
    Request& request = *requests_.oldest();
    requests_.retired_through(&request);
    return request.wr_id;
  }
  void report(const hw::Cqe& cqe, std::uint64_t wr_id, Completions& out) const noexcept {
    const Type& type = types_[kind_of(cqe)];
    ibv_wc& completion = *out.next++;
    completion.wr_id = wr_id;
    completion.status = IBV_WC_SUCCESS;
    completion.opcode = type.opcode;
    completion.vendor_err = 0;
    completion.byte_len = cqe.value;
    completion.qp_num = requests_.qp_number();
    completion.wc_flags = type.flags;
    if (type.flags != 0) add_details(cqe, completion);
  }

  void reset() noexcept { requests_.reset(); }

  [[nodiscard]] hw::QueueId id() const noexcept { return ring_.id(); }
  [[nodiscard]] Outstanding<Request>& requests() noexcept { return requests_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint64_t doorbells() const noexcept { return doorbells_; }

 private:
  friend class Inspector;

  // What a type of CQE reports.
  struct Type {
    ibv_wc_opcode opcode;
    unsigned flags;
  };
  static const std::array<Type, 4> kRcTypes;
  static const std::array<Type, 2> kUdTypes;

  [[nodiscard]] std::uint32_t kind_of(const hw::Cqe& cqe) const noexcept {
    return hw::cqe::Type::of(cqe.kind) - first_type_;
  }

  // The fields that only a flag makes valid.
  void add_details(const hw::Cqe& cqe, ibv_wc& completion) const noexcept {
    // An invalidated key shares the field, and is in host order.
    completion.imm_data =
        completion.wc_flags == IBV_WC_WITH_INV ? cqe.immediate : swap32(cqe.immediate);
    if ((completion.wc_flags & IBV_WC_GRH) == 0) return;
    completion.src_qp = hw::cqe::Number::of(cqe.sequence);
    completion.pkey_index =
        static_cast<std::uint16_t>(hw::extension::PkeyIndex::of(cqe.sequence) & pkey_index_mask_);
    completion.slid = 0;
    completion.sl = 0;
    completion.dlid_path_bits = 0;
  }

  Posted post_and_ring(std::span<const RecvRequest> requests) noexcept;
  Posted post_in_parts(std::span<const RecvRequest> requests) noexcept;

  WqeRing ring_;
  std::uint64_t posted_ = 0;
  Outstanding<Request> requests_;
  bus::DoorbellPage page_;
  std::span<const Type> types_;
  std::uint32_t first_type_;
  std::uint32_t plain_types_;
  std::uint32_t doorbell_count_mask_;  // a UD doorbell counts no WQEs
  std::uint32_t max_sges_;
  std::uint16_t pkey_index_mask_;
  std::uint64_t doorbells_ = 0;
};

}  // namespace manaq::queues
