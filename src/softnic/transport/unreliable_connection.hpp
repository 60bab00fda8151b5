#pragma once

#include <cstdint>

#include "base/psn.hpp"
#include "hw/wqe.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {

class QueuePair;
struct SendWork;

// The UC transport: RC's SENDs and WRITEs, with no acknowledgement. A request is done once it is
// sent, and a message that loses a packet is dropped.
class UnreliableConnection {
 public:
  explicit UnreliableConnection(QueuePair& qp) noexcept : qp_(qp) {}

  void start_sending(Psn first) noexcept { oldest_psn_ = first; }
  // False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;
  [[nodiscard]] Psn oldest_psn() const noexcept { return oldest_psn_; }

 private:
  // These return false if there is no room, or the packet is dropped.
  [[nodiscard]] bool send_packet(const SendWork& work) noexcept;
  [[nodiscard]] bool place_send(const wire::Packet& packet) noexcept;
  [[nodiscard]] bool place_write(const wire::Packet& packet) noexcept;
  void complete(const wire::Packet& packet) noexcept;

  QueuePair& qp_;
  Psn oldest_psn_;          // the first of the oldest send WQE
  std::uint32_t sent_ = 0;  // of its packets

  // Of the message that is coming in.
  wire::Kind under_way_ = wire::Kind::unknown;
  Psn expected_;
  std::uint32_t received_ = 0;
  std::uint32_t receive_end_ = 0;
  hw::Sge target_{};
};

}  // namespace manaq::softnic
