#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.hpp"
#include "softnic/link/kernel_interface.hpp"

namespace manaq::softnic {

// A packet socket beside af_packet's. It receives nothing.
//
// It keeps the interface promiscuous. The kernel counts who wants that, so neither another
// process's end nor a kill of this one leaves it wrong.
class PacketSocket {
 public:
  explicit PacketSocket(const KernelInterface& interface);

  // False if the interface refuses it.
  [[nodiscard]] bool send(std::span<const std::byte> frame) const noexcept;

 private:
  Descriptor socket_;
};

}  // namespace manaq::softnic
