#pragma once

#include <cstdint>
#include <memory>

#include "base/descriptor.hpp"
#include "base/epoll.hpp"
#include "base/immovable.hpp"
#include "softnic/link/ethdev.hpp"

namespace manaq::softnic {

// The descriptors that a started port has for its receive queues. One thread at a time uses it.
class ReceiveInterrupts : Immovable {
 public:
  // Null if the port has none.
  [[nodiscard]] static std::unique_ptr<ReceiveInterrupts> of(EthdevId id, std::uint16_t queues);
  explicit ReceiveInterrupts(EthdevId id);
  ~ReceiveInterrupts();

  // Readable once a frame has come after `arm`, until `disarm`.
  [[nodiscard]] int descriptor() const noexcept { return armed_.get(); }
  void arm() noexcept;
  void disarm() noexcept;
  // Any thread may make it readable for another reason.
  void raise() const noexcept { raised_.signal(); }

 private:
  EthdevId id_;
  std::uint16_t queues_ = 0;
  EventFd raised_;
  Epoll all_;    // the queues' descriptors
  Epoll armed_;  // that, which a busy port does not keep waking
};

}  // namespace manaq::softnic
