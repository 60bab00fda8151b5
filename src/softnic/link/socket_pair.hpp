#pragma once

#include <sys/socket.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/fail.hpp"

namespace manaq::softnic {

// Other processes get one end, to wake the thread that watches the other. With an eventfd, one of
// them could make the others' writes wait.
[[nodiscard]] inline std::array<Descriptor, 2> socket_pair(int type = SOCK_STREAM) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_with_errno("create a socket");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace manaq::softnic
