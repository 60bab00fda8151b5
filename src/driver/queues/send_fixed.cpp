// Posting, where every WQE has one size; and the memory queue, which only such a queue pair has.
//
// A WQE lies in one piece, and the ring holds as many as the queue does. So nothing is measured, a
// free request is a free WQE, and its place is masked once.
#include "driver/queues/rights.hpp"
#include "driver/queues/send_batch.hpp"
#include "hw/memory_queue.hpp"

namespace manaq::queues {
namespace {

// Its list goes on to the end of the WQE.
struct FixedWqe {
  hw::SendWqe start;
  hw::SendWqeExtension extension;
  Slot first_slot;
};
static_assert(sizeof(FixedWqe) == hw::kMemoryWqeBytes);

FixedWqe& fixed_wqe_at(const WqeRing& ring, std::uint32_t position) noexcept {
  return reinterpret_cast<FixedWqe&>(ring.at<hw::SendWqe>(position));
}

}  // namespace

class SendQueue::FixedBatch : Batch {
 public:
  explicit FixedBatch(SendQueue& queue) noexcept : Batch(queue) {}

  ~FixedBatch() {
    if (count_ == 0) return;
    const bool has_sends = tail_ != queue_.requests_.newest()->end;
    commit();
    if (queue_.memory_.tail != queue_.memory_.rung) [[unlikely]]
      announce_memory_requests(queue_);
    if (has_sends) ring();
  }

  template <bool TakesInline>
  Posted append_each(std::span<const SendRequest> requests) noexcept {
    return append_all<TakesInline>(
        requests, [this]<Content What>(const SendRequest& request, List list) {
          const PostStatus status = by_opcode<What>(request, [&]<hw::Opcode Op> {
            return append<Op, What>(request, What == Content::sges ? or_dummy(list) : list);
          });
          return status != PostStatus::bad_opcode ? status : append_memory_request(request);
        });
  }

 private:
  using List = std::span<const ibv_sge>;

  template <hw::Opcode Op, Content What>
  PostStatus append(const SendRequest& request, List list) noexcept {
    using Kind = Operation<Op>;
    constexpr bool kDirect = What == Content::data || Kind::kIsAtomic;
    constexpr std::uint32_t kShape =
        hw::wqe_shape(hw::OobSize::extra_large, 0) | hw::wqe::DirectList::with(kDirect) |
        (Kind::kFetches ? hw::wqe::CheckReads::kMask : hw::wqe::CheckSequence::kMask);

    const std::uint64_t total = total_length(list);
    const auto length = static_cast<std::uint32_t>(total);
    std::uint32_t packets = 0;
    if (const PostStatus status = count_packets<Op>(total, packets); status != PostStatus::ok)
      return status;
    const std::uint32_t sequence = queue_.next_sequence_ & Psn::kMax;
    std::uint32_t immediate = Op == hw::Opcode::write_imm ? swap32(request.imm_data) : 0;
    if constexpr (Kind::kFetches) {
      if (const PostStatus status = append_scatter_list(list, sequence); status != PostStatus::ok)
        return status;
      immediate = queue_.next_read_number_++;
      list = {&kDummySge, 1};
    }
    ++queue_.next_sequence_;

    const std::uint32_t direct_bytes = Kind::kIsAtomic ? hw::kSgeBytes : length;
    const auto used =
        kDirect ? slots_for_data(direct_bytes) : static_cast<std::uint32_t>(list.size());
    const std::uint32_t slots = queue_.fixed_slots_;
    const unsigned flags = flags_of<What>(request);
    FixedWqe& wqe = fixed_wqe_at(queue_.ring_, tail_);
    wqe.start.header = {(hw::wqe::Generation::kMask - used + slots) |
                            (kDirect ? last_bytes_for_data(direct_bytes) : 0),
                        kShape | slots | queue_.data_unit_};
    wqe.start.control = control(Op, flags);
    wqe.start.sequence = sequence;
    Kind::write_operands(wqe.start, request, length);
    wqe.extension = {immediate, 0, {}};
    if (((flags | queue_.fence_for_memory_) & IBV_SEND_FENCE) != 0) [[unlikely]]
      fence(queue_, wqe);
    if constexpr (Kind::kIsAtomic) {
      wqe.first_slot = std::bit_cast<Slot>(Kind::atomic_operands(request));
    } else if constexpr (kDirect) {
      queue_.ring_.write_data(tail_ + offsetof(FixedWqe, first_slot), list);
    } else {
      Slot* slot = &wqe.first_slot;
      for (const ibv_sge& sge : list) copy_sge(sge, *slot++);
    }
    remember(request, flags, Kind::completion(), length, packets, tail_ + queue_.fixed_bytes_);
    return PostStatus::ok;
  }

  // The WQE has the verbs fence, if any, where generation 0 has it.
  static void fence(SendQueue& queue, FixedWqe& wqe) noexcept {
    const bool for_reads = hw::send::Fence::of(wqe.start.control) != 0;
    const bool for_memory = std::exchange(queue.fence_for_memory_, 0) != 0;
    wqe.start.header.shape |=
        hw::wqe::Fence::kMask | hw::wqe::DoubleFence::with(for_reads && for_memory);
    wqe.start.control =
        (wqe.start.control & ~hw::send::Fence::kMask) | hw::send::Fence::with(for_memory);
    if (for_memory) wqe.extension.other_queue = queue.memory_.next_number.value();
  }

  PostStatus append_memory_request(const SendRequest& request) noexcept {
    const PostStatus status = write_memory_request(queue_, request, *newest_);
    if (status == PostStatus::ok) newest_ = newest_->next;
    return status;
  }

  [[gnu::noinline]] static PostStatus write_memory_request(SendQueue& queue,
                                                           const SendRequest& request,
                                                           const Request& before) noexcept {
    const bool registers = request.opcode == kWrRegisterMemory;
    const bool binds = request.opcode == IBV_WR_BIND_MW && queue.features_.window_binds;
    const bool invalidates = request.opcode == IBV_WR_LOCAL_INV;
    if (!queue.memory_ring_.exists() || !(registers || binds || invalidates))
      return PostStatus::bad_opcode;
    if (!invalidates && request.sges.size() != 1) return PostStatus::bad_length;
    const auto [opcode, completion] = [&] {
      if (registers) return std::pair(hw::Opcode::register_memory, kWcRegisterMemory);
      if (binds) return std::pair(hw::extension::kBindWindow, IBV_WC_BIND_MW);
      return std::pair(hw::Opcode::invalidate, IBV_WC_LOCAL_INV);
    }();
    const bool signalled = ((request.flags | queue.forced_flags_) & IBV_SEND_SIGNALED) != 0;
    const bool fenced = (request.flags & IBV_SEND_FENCE) != 0;
    MemoryQueue& memory = queue.memory_;

    FixedWqe& wqe = fixed_wqe_at(queue.memory_ring_, memory.tail);
    wqe.start = {
        .header = {hw::wqe::Generation::kMask,
                   hw::wqe_shape(hw::OobSize::extra_large, 1) |
                       hw::wqe::OobInList::with(registers && queue.features_.registration_is_oob) |
                       hw::wqe::Fence::with(fenced) | hw::wqe::DoubleFence::with(fenced)},
        .control = raw(opcode) | hw::send::Signalled::with(signalled || queue.reports_progress_) |
                   memory.next_number.in_top_bits(),
        .sequence = queue.next_sequence_ & Psn::kMax,
        .operands = {request.remote.rkey, binds ? window_rights_of(request.access) : 0, 0, 0}};
    wqe.extension = {0, queue.next_psn_.value(), {}};
    copy_sge(invalidates ? kDummySge : request.sges[0], wqe.first_slot);

    *before.next = {.next = before.next->next,
                    .wr_id = request.wr_id,
                    .last_psn = queue.next_psn_,
                    .signalled = signalled ? 1U : 0U,
                    .opcode = completion,
                    .end = before.end,
                    .read_end = before.read_end,
                    .number = memory.next_number,
                    .fenced = fenced};
    memory.tail += hw::kMemoryWqeBytes;
    ++memory.next_number;
    queue.fence_for_memory_ = IBV_SEND_FENCE;
    return PostStatus::ok;
  }

  [[gnu::noinline]] static void announce_memory_requests(SendQueue& queue) noexcept {
    queue.memory_.rung = queue.memory_.tail;
    queue.page_.ring(hw::kSqDoorbell, hw::sq_doorbell(queue.memory_ring_.id(), queue.memory_.tail));
  }
};

[[gnu::flatten]] Posted SendQueue::post_fixed(std::span<const SendRequest> requests) noexcept {
  return FixedBatch(*this).append_each<false>(requests);
}

[[gnu::noinline, gnu::flatten]] Posted SendQueue::post_fixed_with_inline(
    std::span<const SendRequest> requests) noexcept {
  return FixedBatch(*this).append_each<true>(requests);
}

}  // namespace manaq::queues
