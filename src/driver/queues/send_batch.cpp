// The posting half of SendQueue.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "driver/queues/send_queue.hpp"
#include "hw/addresses.hpp"

namespace manaq::queues {
namespace {

using hw::OobSize;

constexpr unsigned kKnownFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;

// The flags of verbs lie in the same order as a WQE's.
constexpr std::uint32_t control_flags(unsigned flags) noexcept { return flags << 5; }
static_assert(control_flags(IBV_SEND_FENCE) == hw::send::Fence::kMask &&
              control_flags(IBV_SEND_SIGNALED) == hw::send::Signalled::kMask &&
              control_flags(IBV_SEND_SOLICITED) == hw::send::Solicited::kMask);

std::uint64_t total_length(std::span<const ibv_sge> sges) noexcept {
  std::uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  return length;
}

}  // namespace

// Appends WQEs, and announces them when the scope ends, whichever way it ends. Each append writes
// all of a request or nothing. The whole class inlines into the post, so its state is in registers.
class SendQueue::Batch : Pinned {
 public:
  explicit Batch(SendQueue& queue) noexcept
      : queue_(queue), newest_(queue.requests_.newest()), tail_(newest_->end) {}

  ~Batch() {
    if (count_ == 0) return;
    queue_.requests_.posted_through(newest_);
    queue_.posted_ += count_;
    ++queue_.doorbells_;
    if (queue_.is_rc()) queue_.rollback_->right = last_start_ / hw::kUnitBytes;
    // A READ must find its scatter list.
    if (queue_.unannounced_reads_ != 0) announce_reads(queue_);
    queue_.page_.ring(hw::kSqDoorbell, hw::sq_doorbell(queue_.ring_.id(), tail_));
  }

  // `Append` is inlined twice, so that one SGE takes no loop.
  template <PostStatus (Batch::*Append)(const SendRequest&, std::span<const ibv_sge>) noexcept>
  Posted append_all(std::span<const SendRequest> requests) noexcept {
    for (const SendRequest& request : requests) {
      PostStatus status = PostStatus::too_many_sges;
      if (!queue_.requests_.has_room_after(newest_)) [[unlikely]] {
        status = PostStatus::queue_full;
      } else if ((request.flags & ~kKnownFlags) != 0) [[unlikely]] {
        status = PostStatus::bad_flags;
      } else if (request.sges.size() == 1) [[likely]] {
        status = (this->*Append)(request, request.sges.first(1));
      } else if (request.sges.size() <= queue_.max_sges_) {
        status = (this->*Append)(request, request.sges);
      }
      if (status != PostStatus::ok) [[unlikely]]
        return {count_, status};
      ++count_;
    }
    return {count_, PostStatus::ok};
  }

  PostStatus append_rc(const SendRequest& request, std::span<const ibv_sge> list) noexcept {
    list = or_dummy(list);
    if (request.opcode == IBV_WR_SEND) return append<hw::Opcode::send>(request, list);
    if (request.opcode == IBV_WR_RDMA_WRITE) return append<hw::Opcode::write>(request, list);
    if (request.opcode == IBV_WR_RDMA_READ) return append<hw::Opcode::read>(request, list);
    if (request.opcode == IBV_WR_SEND_WITH_IMM) return append<hw::Opcode::send_imm>(request, list);
    if (request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return PostStatus::bad_opcode;
    return append<hw::Opcode::write_imm>(request, list);
  }

  // The address vector is an SGE, so an empty datagram needs no dummy.
  PostStatus append_ud(const SendRequest& request, std::span<const ibv_sge> list) noexcept {
    const bool immediate = request.opcode == IBV_WR_SEND_WITH_IMM;
    if (!immediate && request.opcode != IBV_WR_SEND) return PostStatus::bad_opcode;
    const Destination& to = request.to;
    if (to.vector == AddressVector{} || to.qpn > Psn::kMax) return PostStatus::bad_destination;
    const std::uint64_t length = total_length(list);
    if (length > queue_.mtu_) return PostStatus::message_too_long;
    const auto slots = static_cast<std::uint32_t>(1 + list.size());
    const std::uint32_t end = tail_ + hw::wqe_bytes(OobSize::large, slots);
    if (end - tail_ > hw::kMaxSendWqeBytes) return PostStatus::too_many_sges;
    const WqeRing ring = queue_.ring_;
    if (!ring.holds(retired().end, end)) return PostStatus::queue_full;

    const unsigned flags = request.flags | queue_.forced_flags_;
    ring.at<hw::SendWqe>(tail_) = {
        .header = {0, hw::wqe_shape(OobSize::large, slots) | hw::wqe::OobInList::kMask |
                          queue_.data_unit_},
        .control = control(immediate ? hw::Opcode::ud_send_imm : hw::Opcode::ud_send, flags),
        .sequence = to.qpn,
        .operands = {queue_.is_gsi_ ? hw::kGsiQkey : to.qkey,
                     immediate ? swap32(request.imm_data) : 0, 0, 0},
    };
    const std::uint32_t list_start = tail_ + sizeof(hw::SendWqe);
    ring.at<hw::Sge>(list_start) = {raw(to.vector), queue_.vector_key_, sizeof(hw::AddressVector)};
    ring.write_list(list_start + hw::kSgeBytes, list);
    remember(request, flags, IBV_WC_SEND, static_cast<std::uint32_t>(length), 1, end);
    return PostStatus::ok;
  }

 private:
  template <hw::Opcode Op>
  PostStatus append(const SendRequest& request, std::span<const ibv_sge> list) noexcept {
    using enum hw::Opcode;
    constexpr OobSize kOob = Op == write_imm ? OobSize::extra_large : OobSize::large;
    constexpr bool kTakesReceive = Op != write && Op != read;
    constexpr bool kIsSend = Op == send || Op == send_imm;

    const std::uint64_t total = total_length(list);
    const auto length = static_cast<std::uint32_t>(total);
    std::uint32_t packets = 1;
    if (total > queue_.mtu_) {
      if (total > hw::kMaxMessageBytes) return PostStatus::message_too_long;
      packets += (length - 1) >> std::countr_zero(queue_.mtu_);
      if (queue_.next_psn_ - oldest_psn() + packets > queue_.max_psns_)
        return PostStatus::queue_full;
    }

    const std::span<const ibv_sge> gather = Op == read ? std::span(&kDummySge, 1) : list;
    const auto used = static_cast<std::uint32_t>(gather.size());
    const std::uint32_t bytes = hw::wqe_bytes(kOob, used);
    const std::uint32_t slots = (bytes - hw::list_offset(kOob)) / hw::kSgeBytes;
    if (bytes > hw::kMaxSendWqeBytes) return PostStatus::too_many_sges;
    const WqeRing ring = queue_.ring_;
    if (!ring.holds(retired().end, tail_ + bytes)) return PostStatus::queue_full;
    if constexpr (Op == read) {
      if (const PostStatus status = append_scatter_list(list); status != PostStatus::ok)
        return status;
    }

    const unsigned flags = request.flags | queue_.forced_flags_;
    auto& wqe = ring.at<hw::SendWqe>(tail_);
    wqe.header = {hw::wqe::PadSlots::with(slots - used),
                  hw::wqe_shape(kOob, slots) | hw::wqe::CheckSequence::with(kTakesReceive) |
                      queue_.data_unit_};
    wqe.control = control(Op, flags);
    wqe.sequence = queue_.next_sequence_++ & Psn::kMax;
    if constexpr (kIsSend) {
      wqe.operands = {Op == send_imm ? swap32(request.imm_data) : 0, 0, 0, 0};
    } else {
      store(writable_bytes_of(wqe.operands).data(), std::rotl(request.remote.address, 32));
      wqe.operands[2] = request.remote.rkey;
      wqe.operands[3] = length;
    }
    if constexpr (Op == write_imm) {
      ring.at<hw::SendWqeExtension>(tail_ + sizeof wqe) = {swap32(request.imm_data), {}};
    }
    ring.write_list(tail_ + hw::list_offset(kOob), gather);

    constexpr ibv_wc_opcode kRemote = Op == read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
    remember(request, flags, kIsSend ? IBV_WC_SEND : kRemote, length, packets, tail_ + bytes);
    return PostStatus::ok;
  }

  PostStatus append_scatter_list(std::span<const ibv_sge> list) noexcept {
    const auto slots = static_cast<std::uint32_t>(list.size());
    if (slots > queue_.max_read_sges_) return PostStatus::too_many_sges;
    const WqeRing ring = queue_.read_ring_;
    const std::uint32_t start = queue_.read_tail_;
    const std::uint32_t end = start + hw::wqe_bytes(OobSize::small, slots);
    if (!ring.holds(retired().read_end, end)) return PostStatus::queue_full;

    if (queue_.unannounced_reads_ == hw::kMaxWqesPerRqDoorbell) announce_reads(queue_);
    ring.at<hw::RecvWqe>(start) = {
        {0, hw::wqe_shape(OobSize::small, slots) | hw::wqe::CheckSequence::kMask},
        queue_.next_psn_.value(),
        0};
    ring.write_list(start + sizeof(hw::RecvWqe), list);
    queue_.read_tail_ = end;
    ++queue_.unannounced_reads_;
    return PostStatus::ok;
  }

  [[gnu::noinline]] static void announce_reads(SendQueue& queue) noexcept {
    ++queue.read_doorbells_;
    queue.page_.ring(hw::kRqDoorbell,
                     hw::rq_doorbell(queue.read_ring_.id(),
                                     std::exchange(queue.unannounced_reads_, 0), queue.read_tail_));
  }

  [[nodiscard]] std::uint32_t control(hw::Opcode opcode, unsigned flags) const noexcept {
    return raw(opcode) | control_flags(flags) | queue_.next_psn_.in_top_bits();
  }

  // The earliest PSN that is still compared with later ones.
  [[nodiscard]] Psn oldest_psn() const noexcept {
    if (&retired() == newest_) return queue_.undone_;
    return std::min(queue_.undone_, retired().next->last_psn);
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
    last_start_ = std::exchange(tail_, end);
  }

  SendQueue& queue_;
  Request* newest_;
  std::size_t count_ = 0;
  std::uint32_t tail_;
  std::uint32_t last_start_ = 0;
};

[[gnu::flatten]] Posted SendQueue::post_rc(std::span<const SendRequest> requests) noexcept {
  return Batch(*this).append_all<&Batch::append_rc>(requests);
}

[[gnu::flatten]] Posted SendQueue::post_ud(std::span<const SendRequest> requests) noexcept {
  return Batch(*this).append_all<&Batch::append_ud>(requests);
}

}  // namespace manaq::queues
