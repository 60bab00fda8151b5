// What the writers of send WQEs share.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "driver/queues/send_queue.hpp"
#include "hw/extensions.hpp"

namespace manaq::queues {

inline constexpr unsigned kPlainFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;

// The flags of verbs lie in the same order as a WQE's.
constexpr std::uint32_t control_flags(unsigned flags) noexcept { return flags << 5; }
static_assert(control_flags(IBV_SEND_FENCE) == hw::send::Fence::kMask &&
              control_flags(IBV_SEND_SIGNALED) == hw::send::Signalled::kMask &&
              control_flags(IBV_SEND_SOLICITED) == hw::send::Solicited::kMask);

inline std::uint64_t total_length(std::span<const ibv_sge> sges) noexcept {
  std::uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  return length;
}

// What the slots of a WQE hold.
enum class Content : std::uint8_t { sges, data };

// What follows from an RC opcode.
template <hw::Opcode Op>
struct Operation {
  using enum hw::Opcode;
  static constexpr bool kIsAtomic =
      Op == hw::extension::kCompareSwap || Op == hw::extension::kFetchAdd;
  static constexpr bool kFetches = Op == read || kIsAtomic;
  static constexpr bool kIsSend = Op == send || Op == send_imm || Op == send_invalidate;

  static constexpr ibv_wc_opcode completion() noexcept {
    if (kIsAtomic) return Op == hw::extension::kFetchAdd ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
    if (kIsSend) return IBV_WC_SEND;
    return Op == read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
  }

  static void write_operands(hw::SendWqe& wqe, const SendRequest& request,
                             std::uint32_t length) noexcept {
    if constexpr (Op == send_invalidate) {
      wqe.operands = {request.remote.rkey, 0, 0, 0};
    } else if constexpr (kIsSend) {
      wqe.operands = {Op == send_imm ? swap32(request.imm_data) : 0, 0, 0, 0};
    } else {
      store(writable_bytes_of(wqe.operands).data(), std::rotl(request.remote.address, 32));
      wqe.operands[2] = request.remote.rkey;
      wqe.operands[3] = length;
    }
  }

  static hw::extension::AtomicOperands atomic_operands(const SendRequest& request) noexcept {
    if (Op == hw::extension::kFetchAdd) return {request.compare_add, 0};
    return {request.swap, request.compare_add};
  }
};

// How many slots a direct list takes, and what the header says of the last. It has at least one.
constexpr std::uint32_t slots_for_data(std::uint32_t bytes) noexcept {
  return std::max(1U, (bytes + hw::kSgeBytes - 1) / hw::kSgeBytes);
}
constexpr std::uint32_t last_bytes_for_data(std::uint32_t bytes) noexcept {
  return hw::wqe::LastBytes::with(bytes - (slots_for_data(bytes) - 1) * hw::kSgeBytes);
}

// Appends WQEs; a writer announces them when its scope ends, whichever way it ends. Each append
// writes all of a request or nothing. It all inlines into the post, so this state is in registers.
class SendQueue::Batch : Immovable {
 protected:
  explicit Batch(SendQueue& queue) noexcept
      : queue_(queue), newest_(queue.requests_.newest()), tail_(newest_->end) {}

  // `append` is inlined twice, so that one SGE takes no loop.
  // Copying data takes registers, so only the queue pairs that may do it get that code.
  template <bool TakesInline, class Append>
  Posted append_all(std::span<const SendRequest> requests, Append append) noexcept {
    for (const SendRequest& request : requests) {
      PostStatus status = PostStatus::too_many_sges;
      if (!queue_.requests_.has_room_after(newest_)) [[unlikely]] {
        status = PostStatus::queue_full;
      } else if ((request.flags & ~kPlainFlags) != 0) [[unlikely]] {
        status = PostStatus::bad_flags;
        if constexpr (TakesInline) status = append_inline(request, append);
      } else if (request.sges.size() == 1) [[likely]] {
        status = append.template operator()<Content::sges>(request, request.sges.first(1));
      } else if (request.sges.size() <= queue_.max_sges_) {
        status = append.template operator()<Content::sges>(request, request.sges);
      }
      if (status != PostStatus::ok) [[unlikely]]
        return {count_, status};
      ++count_;
    }
    return {count_, PostStatus::ok};
  }

  // Calls `append` with the RC opcode of the request as its template argument.
  template <Content What, class Append>
  PostStatus by_opcode(const SendRequest& request, Append append) noexcept {
    using enum hw::Opcode;
    const ibv_wr_opcode opcode = request.opcode;
    if (opcode == IBV_WR_SEND) return append.template operator()<send>();
    if (opcode == IBV_WR_RDMA_WRITE) return append.template operator()<write>();
    if constexpr (What == Content::sges) {
      if (opcode == IBV_WR_RDMA_READ) return append.template operator()<read>();
    }
    if (opcode == IBV_WR_SEND_WITH_IMM) return append.template operator()<send_imm>();
    if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM) return append.template operator()<write_imm>();
    if (opcode == IBV_WR_SEND_WITH_INV && queue_.features_.send_with_invalidate) [[unlikely]]
      return append.template operator()<send_invalidate>();
    if constexpr (What == Content::sges) {
      if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP && queue_.features_.atomics) [[unlikely]]
        return append.template operator()<hw::extension::kCompareSwap>();
      if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD && queue_.features_.atomics) [[unlikely]]
        return append.template operator()<hw::extension::kFetchAdd>();
    }
    return What == Content::sges ? PostStatus::bad_opcode : PostStatus::bad_flags;
  }

  template <hw::Opcode Op>
  PostStatus count_packets(std::uint64_t length, std::uint32_t& packets) const noexcept {
    packets = 1;
    if constexpr (Operation<Op>::kIsAtomic)
      return length == hw::extension::kAtomicBytes ? PostStatus::ok : PostStatus::bad_length;
    if (length <= queue_.mtu_) [[likely]]
      return PostStatus::ok;
    if (length > hw::kMaxMessageBytes) return PostStatus::message_too_long;
    packets += (static_cast<std::uint32_t>(length) - 1) >> std::countr_zero(queue_.mtu_);
    const bool fits = queue_.next_psn_ - oldest_psn() + packets <= queue_.max_psns_;
    return fits ? PostStatus::ok : PostStatus::queue_full;
  }

  PostStatus append_scatter_list(std::span<const ibv_sge> list, std::uint32_t sequence) noexcept {
    const auto slots = static_cast<std::uint32_t>(list.size());
    if (slots > queue_.max_read_sges_) [[unlikely]]
      return queue_.is_rc() ? PostStatus::too_many_sges : PostStatus::bad_opcode;
    const WqeRing ring = queue_.read_ring_;
    const std::uint32_t start = queue_.read_tail_;
    const std::uint32_t end = start + hw::wqe_bytes(hw::OobSize::small, slots);
    if (!ring.holds(retired().read_end, end)) return PostStatus::queue_full;

    if (queue_.unannounced_reads_ == hw::kMaxWqesPerRqDoorbell) announce_reads(queue_);
    ring.at<hw::RecvWqe>(start) = {
        {0, hw::wqe_shape(hw::OobSize::small, slots) | hw::wqe::CheckSequence::kMask},
        queue_.next_psn_.value(),
        sequence};
    ring.write_list(start + sizeof(hw::RecvWqe), list);
    queue_.read_tail_ = end;
    ++queue_.unannounced_reads_;
    return PostStatus::ok;
  }

  [[nodiscard]] std::uint32_t control(hw::Opcode opcode, unsigned flags) const noexcept {
    return raw(opcode) | control_flags(flags) | queue_.next_psn_.in_top_bits();
  }

  template <Content What>
  [[nodiscard]] unsigned flags_of(const SendRequest& request) const noexcept {
    return (What == Content::sges ? request.flags : request.flags & kPlainFlags) |
           queue_.forced_flags_;
  }

  [[nodiscard]] const Request& retired() const noexcept { return *queue_.requests_.retired(); }

  void remember(const SendRequest& request, unsigned flags, ibv_wc_opcode opcode,
                std::uint32_t length, std::uint32_t packets, std::uint32_t end) noexcept {
    newest_ = newest_->next;
    Request& entry = *newest_;
    entry.wr_id = request.wr_id;
    entry.last_psn = queue_.next_psn_ + (packets - 1);
    entry.signalled = flags & IBV_SEND_SIGNALED;
    entry.opcode = opcode;
    entry.length = length;
    entry.end = end;
    entry.read_end = queue_.read_tail_;
    queue_.next_psn_ += packets;
    tail_ = end;
  }

  // All but the send queue's doorbell. There is at least one request.
  void commit() noexcept {
    queue_.requests_.posted_through(newest_);
    queue_.posted_ += count_;
    // A READ must find its scatter list.
    if (queue_.unannounced_reads_ != 0) announce_reads(queue_);
  }
  void ring() noexcept {
    ++queue_.doorbells_;
    queue_.page_.ring(hw::kSqDoorbell, hw::sq_doorbell(queue_.ring_.id(), tail_));
  }

  SendQueue& queue_;
  Request* newest_;
  std::size_t count_ = 0;
  std::uint32_t tail_;

 private:
  template <class Append>
  PostStatus append_inline(const SendRequest& request, Append append) noexcept {
    if ((request.flags & ~kPlainFlags) != IBV_SEND_INLINE) return PostStatus::bad_flags;
    if (total_length(request.sges) > queue_.max_inline_bytes_) return PostStatus::bad_length;
    return append.template operator()<Content::data>(request, request.sges);
  }

  [[gnu::noinline]] static void announce_reads(SendQueue& queue) noexcept {
    ++queue.read_doorbells_;
    queue.page_.ring(hw::kRqDoorbell,
                     hw::rq_doorbell(queue.read_ring_.id(),
                                     std::exchange(queue.unannounced_reads_, 0), queue.read_tail_));
  }

  // The earliest PSN that is still compared with later ones.
  [[nodiscard]] Psn oldest_psn() const noexcept {
    if (&retired() == newest_) return queue_.undone_;
    return std::min(queue_.undone_, retired().next->last_psn);
  }
};

}  // namespace manaq::queues
