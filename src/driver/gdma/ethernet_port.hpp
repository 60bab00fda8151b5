#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/immovable.hpp"
#include "driver/gdma/ethernet_device.hpp"
#include "driver/gdma/event_queue.hpp"
#include "driver/objects/dma_memory.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "hw/ethernet_commands.hpp"
#include "hw/ethernet_queues.hpp"

namespace manaq::driver {

// The Ethernet device's port, with one small queue each way: enough to find neighbours and to
// answer them. One thread at a time may use it.
class EthernetPort : Immovable {
 public:
  // A buffer is a page, since larger ones need not be of one piece for the device.
  static constexpr std::size_t kMaxFrameBytes = kPageBytes;
  using Receiver = std::function<void(std::span<const std::byte> frame)>;

  // `vector` is raised when there is something to receive.
  EthernetPort(const EthernetDevice& device, std::uint32_t vector);
  ~EthernetPort();

  // Drops a frame that is too long, or that finds the queue full.
  void send(std::span<const std::byte> frame) noexcept;
  // Hands over some of the frames that have come. If more wait or come, there is an interrupt.
  void receive(const Receiver& receiver);
  // Why the device has refused the last frame to send, if it has.
  [[nodiscard]] std::optional<std::string> last_refusal();

 private:
  static constexpr std::uint32_t kBuffers = 32;

  // A work queue, its CQ and its buffers. The WQEs use the buffers in turn.
  struct Queue : Immovable {
    Queue(const EthernetPort& port, hw::QueueType type);

    [[nodiscard]] hw::CreateWq::Response create(const EthernetPort& port, hw::QueueType type) const;
    [[nodiscard]] std::span<std::byte> buffer(std::uint32_t wqe) const noexcept {
      return buffers.page(wqe % kBuffers);
    }

    DmaMemory rings;
    DmaMemory buffers;
    hw::CreateWq::Response created;
    Held<hw::DestroyWq> held;
    queues::WqeRing work;
    queues::CqReader completions;
    std::uint32_t posted = 0;
    std::uint32_t completed = 0;
  };

  [[nodiscard]] hw::Sge sge_of(const Queue& queue, std::span<const std::byte> bytes) const noexcept;
  void read_send_completions() noexcept;
  void post_buffers() noexcept;
  void fence();

  const EthernetDevice& device_;
  std::uint16_t vport_offset_;
  bus::DoorbellPage page_;
  EventQueue events_;
  Queue sq_;
  Queue rq_;
  hw::FrameStatus last_send_ = hw::FrameStatus::sent;
};

}  // namespace manaq::driver
