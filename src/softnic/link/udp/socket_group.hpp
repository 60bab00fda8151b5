#pragma once

#include <cstdint>
#include <optional>

#include "softnic/link/directory.hpp"
#include "softnic/link/kernel_interface.hpp"
#include "softnic/link/shm/process_socket.hpp"

namespace manaq::softnic::udp {

// The sockets on an interface's RoCEv2 port: one for each block of QP numbers, to which the kernel
// steers by a filter. The filter names a socket by its place in the group, and places change when
// one closes. So none does: they all lie in one unread message, on a Unix socket that each process
// of the link holds, and the port is free once the last of those has ended.
class SocketGroup {
 public:
  // None if something has the port. Throws Error.
  [[nodiscard]] static std::optional<SocketGroup> create(const KernelInterface& interface,
                                                         int buffer_bytes);
  // From another process's `holder`.
  explicit SocketGroup(Descriptor holder) : holder_(ProcessSocket::adopt(std::move(holder))) {}

  [[nodiscard]] int holder() const noexcept { return holder_.get(); }
  // Throws Error.
  [[nodiscard]] ProcessSocket socket_of(std::uint32_t block) const;

 private:
  ProcessSocket holder_;
};

}  // namespace manaq::softnic::udp
