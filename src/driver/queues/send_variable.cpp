// Posting, where each WQE is as long as its request needs.
#include "driver/queues/send_batch.hpp"
#include "hw/addresses.hpp"

namespace manaq::queues {

class SendQueue::VariableBatch : Batch {
 public:
  explicit VariableBatch(SendQueue& queue) noexcept : Batch(queue) {}

  ~VariableBatch() {
    if (count_ == 0) return;
    if (queue_.is_rc()) queue_.rollback_->right = last_start_ / hw::kUnitBytes;
    commit();
    ring();
  }

  template <bool TakesInline>
  Posted append_connected(std::span<const SendRequest> requests) noexcept {
    return append_all<TakesInline>(
        requests, [this]<Content What>(const SendRequest& request, List list) {
          return by_opcode<What>(request, [&]<hw::Opcode Op> {
            return append<Op, What>(request, What == Content::sges ? or_dummy(list) : list);
          });
        });
  }

  template <bool TakesInline>
  Posted append_datagrams(std::span<const SendRequest> requests) noexcept {
    return append_all<TakesInline>(requests,
                                   [this]<Content What>(const SendRequest& request, List list) {
                                     return this->append_datagram<What>(request, list);
                                   });
  }

 private:
  using List = std::span<const ibv_sge>;
  using OobSize = hw::OobSize;

  // The address vector is an SGE, so an empty datagram needs no dummy.
  template <Content What>
  PostStatus append_datagram(const SendRequest& request, List list) noexcept {
    constexpr bool kDirect = What == Content::data;
    const bool immediate = request.opcode == IBV_WR_SEND_WITH_IMM;
    if (!immediate && request.opcode != IBV_WR_SEND) return PostStatus::bad_opcode;
    const Destination& to = request.to;
    if (to.vector == AddressVector{} || to.qpn > Psn::kMax) return PostStatus::bad_destination;
    const std::uint64_t total = total_length(list);
    if (total > queue_.mtu_) return PostStatus::message_too_long;
    const auto length = static_cast<std::uint32_t>(total);
    const auto slots =
        static_cast<std::uint32_t>(1 + (kDirect ? slots_for_data(length) : list.size()));
    const std::uint32_t end = tail_ + hw::wqe_bytes(OobSize::large, slots);
    if (end - tail_ > hw::kMaxSendWqeBytes) return PostStatus::too_many_sges;
    const WqeRing ring = queue_.ring_;
    if (!ring.holds(retired().end, end)) return PostStatus::queue_full;

    const unsigned flags = flags_of<What>(request);
    ring.at<hw::SendWqe>(tail_) = {
        .header = {kDirect ? last_bytes_for_data(length) : 0,
                   hw::wqe_shape(OobSize::large, slots) | hw::wqe::OobInList::kMask |
                       hw::wqe::DirectList::with(kDirect) | queue_.data_unit_},
        .control = control(immediate ? hw::Opcode::ud_send_imm : hw::Opcode::ud_send, flags),
        .sequence = to.qpn,
        .operands = {queue_.transport_ == Transport::gsi ? hw::kGsiQkey : to.qkey,
                     immediate ? swap32(request.imm_data) : 0, 0, 0},
    };
    const std::uint32_t list_start = tail_ + sizeof(hw::SendWqe);
    ring.at<hw::Sge>(list_start) = {raw(to.vector), queue_.vector_key_, sizeof(hw::AddressVector)};
    if constexpr (kDirect) {
      ring.write_data(list_start + hw::kSgeBytes, list);
    } else {
      ring.write_list(list_start + hw::kSgeBytes, list);
    }
    remember(request, flags, IBV_WC_SEND, length, 1, end);
    return PostStatus::ok;
  }

  template <hw::Opcode Op, Content What>
  PostStatus append(const SendRequest& request, List list) noexcept {
    using enum hw::Opcode;
    using Kind = Operation<Op>;
    constexpr OobSize kOob = Op == write_imm ? OobSize::extra_large : OobSize::large;
    constexpr bool kTakesReceive = Op != write && !Kind::kFetches;
    constexpr bool kDirect = What == Content::data || Kind::kIsAtomic;

    const std::uint64_t total = total_length(list);
    const auto length = static_cast<std::uint32_t>(total);
    std::uint32_t packets = 0;
    if (const PostStatus status = count_packets<Op>(total, packets); status != PostStatus::ok)
      return status;

    const List gather = Kind::kFetches ? std::span(&kDummySge, 1) : list;
    const std::uint32_t direct_bytes = Kind::kIsAtomic ? hw::kSgeBytes : length;
    const auto used =
        kDirect ? slots_for_data(direct_bytes) : static_cast<std::uint32_t>(gather.size());
    const std::uint32_t bytes = hw::wqe_bytes(kOob, used);
    const std::uint32_t slots = (bytes - hw::list_offset(kOob)) / hw::kSgeBytes;
    if (bytes > hw::kMaxSendWqeBytes) return PostStatus::too_many_sges;
    const WqeRing ring = queue_.ring_;
    if (!ring.holds(retired().end, tail_ + bytes)) return PostStatus::queue_full;
    if constexpr (Kind::kFetches) {
      if (const PostStatus status = append_scatter_list(list, 0); status != PostStatus::ok)
        return status;
    }

    const unsigned flags = flags_of<What>(request);
    auto& wqe = ring.at<hw::SendWqe>(tail_);
    wqe.header = {
        hw::wqe::PadSlots::with(slots - used) | (kDirect ? last_bytes_for_data(direct_bytes) : 0),
        hw::wqe_shape(kOob, slots) | hw::wqe::CheckSequence::with(kTakesReceive) |
            hw::wqe::DirectList::with(kDirect) | queue_.data_unit_};
    wqe.control = control(Op, flags);
    wqe.sequence = queue_.next_sequence_++ & Psn::kMax;
    Kind::write_operands(wqe, request, length);
    if constexpr (Op == write_imm) {
      ring.at<hw::SendWqeExtension>(tail_ + sizeof wqe) = {swap32(request.imm_data), 0, {}};
    }
    const std::uint32_t list_start = tail_ + hw::list_offset(kOob);
    if constexpr (Kind::kIsAtomic) {
      ring.at<hw::extension::AtomicOperands>(list_start) = Kind::atomic_operands(request);
    } else if constexpr (kDirect) {
      ring.write_data(list_start, list);
    } else {
      ring.write_list(list_start, gather);
    }

    const std::uint32_t start = tail_;
    remember(request, flags, Kind::completion(), length, packets, start + bytes);
    last_start_ = start;
    return PostStatus::ok;
  }

  std::uint32_t last_start_ = 0;
};

[[gnu::flatten]] Posted SendQueue::post_variable(std::span<const SendRequest> requests) noexcept {
  return VariableBatch(*this).append_connected<false>(requests);
}

[[gnu::flatten]] Posted SendQueue::post_datagrams(std::span<const SendRequest> requests) noexcept {
  return VariableBatch(*this).append_datagrams<false>(requests);
}

[[gnu::flatten]] Posted SendQueue::post_with_inline(
    std::span<const SendRequest> requests) noexcept {
  if (fixed_bytes_ != 0) return post_fixed_with_inline(requests);
  return is_connected() ? VariableBatch(*this).append_connected<true>(requests)
                        : VariableBatch(*this).append_datagrams<true>(requests);
}

}  // namespace manaq::queues
