#pragma once

#include <cstdint>
#include <optional>

#include "base/psn.hpp"
#include "hw/addresses.hpp"
#include "hw/faults.hpp"
#include "softnic/queues/rings.hpp"
#include "wire/header_template.hpp"

namespace manaq::softnic {

class QueuePair;

// The UD transport: one packet a message, done once it is sent.
class Datagrams {
 public:
  explicit Datagrams(QueuePair& qp) noexcept : qp_(qp) {}

  // False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;

  // Of the oldest send WQE, which there must be.
  [[nodiscard]] Psn next_psn() const noexcept;

 private:
  [[nodiscard]] hw::Fault check(const hw::SendWqe& wqe, WqeExtent& extent) noexcept;
  [[nodiscard]] hw::Fault follow(const hw::Sge& vector) noexcept;

  QueuePair& qp_;
  // The latest address vector and its headers: most datagrams go where the last one went.
  std::optional<hw::AddressVector> vector_;
  wire::HeaderTemplate path_;
  bool is_to_group_ = false;
};

}  // namespace manaq::softnic
