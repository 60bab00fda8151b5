#pragma once

#include <sys/socket.h>

#include <string>

#include "base/descriptor.hpp"

// Unix sockets that have a path, which is an abstract name if it starts with a NUL. None of these
// calls waits.
namespace manaq {

// Throws Error.
[[nodiscard]] Descriptor unix_socket(int type);

// These return 0 or an errno, and throw Error for a path that no socket can have.
[[nodiscard]] int bind_to(const Descriptor& socket, const std::string& path);
[[nodiscard]] int connect_to(const Descriptor& socket, const std::string& path);

// The process and the user at the other end.
[[nodiscard]] ucred peer_of(const Descriptor& socket);

}  // namespace manaq
