#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "softnic/link/directory.hpp"

namespace manaq::softnic::udp {

// Which process of a host a connection manager's message is for. They all have a QP 1.
class CmAddressee {
 public:
  // None unless the frame is such a message.
  [[nodiscard]] static std::optional<CmAddressee> of(std::span<const std::byte> frame) noexcept;

  [[nodiscard]] bool is(const Directory& process) const noexcept;
  // As for the rejection of a request that has had no reply, which the others ignore.
  [[nodiscard]] bool is_everyone() const noexcept { return !port_ && process_ == 0; }

 private:
  std::optional<bus::LocalLink::Port> port_;  // of a request
  std::uint8_t process_ = 0;                  // the top byte of any other's communication ID
};

}  // namespace manaq::softnic::udp
