#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/lazy_zeroed.hpp"
#include "hw/ethernet_commands.hpp"
#include "hw/ethernet_queues.hpp"
#include "softnic/engine/adapter.hpp"
#include "softnic/transport/packet_writer.hpp"

namespace manaq::softnic {

class OutgoingFrames;

// A work queue of the Ethernet device, with its CQ.
struct EthernetQueue {
  EthernetQueue(WorkQueue queue, RingMemory cq_memory, CompletionQueue::Identity cq) noexcept
      : work(std::move(queue)), completions(std::move(cq_memory), std::move(cq), true) {}

  void complete(hw::FrameStatus status, hw::FrameCqe cqe = {}) noexcept;

  WorkQueue work;
  CompletionQueue completions;
  bool disabled = false;  // by a WQE that made no sense, or named memory out of reach
};

// The data path of one of the Ethernet device's ports. Frames come from any engine, so it has a
// lock of its own. All else is for the thread that holds the function.
class Vport final : public HostFrames {
 public:
  Vport(Adapter& adapter, PacketWriter& writer, std::uint16_t index);
  ~Vport() override;

  [[nodiscard]] const MacAddress& mac() const noexcept { return mac_; }
  [[nodiscard]] std::uint16_t offset() const noexcept { return index_ + 1; }
  [[nodiscard]] hw::QueueId wq_id(hw::QueueType type) const noexcept {
    return hw::QueueId{16 + 8U * index_ + (type == hw::QueueType::sq ? 0 : 4)};
  }
  [[nodiscard]] hw::QueueId cq_id(hw::QueueType type) const noexcept {
    return hw::QueueId{16 + 2U * index_ + (type == hw::QueueType::sq ? 0 : 1)};
  }

  // Null takes the queue away.
  void set_queue(hw::QueueType type, std::unique_ptr<EthernetQueue> queue) noexcept;
  // Only while there is a receive queue.
  void set_receiving(bool receiving) noexcept;
  void fence() noexcept;

  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept;
  [[nodiscard]] bool deliver(std::span<const std::byte> frame) noexcept override;
  [[nodiscard]] hw::EthernetCounters counters() noexcept;

 private:
  [[nodiscard]] bool is_linked() const noexcept { return index_ == adapter_.traits.linked_vport; }
  void send_next() noexcept;
  [[nodiscard]] hw::FrameStatus send(const hw::TxWqe& wqe, const SgeList& list) noexcept;
  [[nodiscard]] bool is_for_this_queue(const hw::TxWqe& wqe) const noexcept;
  void emit(const OutgoingFrames& frames) noexcept;
  [[nodiscard]] bool receive(std::span<const std::byte> frame) noexcept;
  void count(hw::EthernetCounter all_bytes, hw::EthernetCounter by_destination,
             const MacAddress& destination, std::size_t bytes) noexcept;

  Adapter& adapter_;
  PacketWriter& writer_;
  std::uint16_t index_;
  MacAddress mac_;
  std::mutex mutex_;
  std::unique_ptr<EthernetQueue> sq_;
  std::unique_ptr<EthernetQueue> rq_;
  bool receiving_ = false;
  LazyZeroed<std::byte> packet_;  // a copy, which the driver cannot change once it is checked
  std::vector<std::byte> frame_;
  hw::EthernetCounters counters_{};
};

}  // namespace manaq::softnic
