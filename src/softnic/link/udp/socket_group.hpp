#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "softnic/link/kernel_interface.hpp"
#include "softnic/link/shm/process_socket.hpp"

namespace manaq::softnic::udp {

// Not yet bound. It tells an Inbox all that it needs to rebuild the headers. Throws Error.
[[nodiscard]] Descriptor receiving_socket(const KernelInterface& interface, int buffer_bytes);

// The sockets on an interface's RoCEv2 port: one for each block of QP numbers, to which the kernel
// steers by a filter. The filter names a socket by its place in the group, and places change when
// one closes. So none does: each process of the link holds them all, and the port is free once the
// last of those has ended.
class SocketGroup {
 public:
  // None if something has the port. Throws Error.
  [[nodiscard]] static std::optional<SocketGroup> create(const KernelInterface& interface,
                                                         int buffer_bytes);
  // None unless another process has answered there. Throws Error.
  [[nodiscard]] static std::optional<SocketGroup> receive(const Descriptor& asking);

  // To the other end of such a socket, unless another process has answered already. Throws Error.
  void give_to(const Descriptor& asker) const;
  [[nodiscard]] int socket_of(std::uint32_t block) const noexcept { return sockets_[block].get(); }

 private:
  SocketGroup(std::vector<Descriptor> sockets, std::uint64_t usual_limit);

  std::vector<ProcessSocket> sockets_;
};

}  // namespace manaq::softnic::udp
