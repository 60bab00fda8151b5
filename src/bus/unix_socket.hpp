#pragma once

#include <sys/types.h>

#include <string>

#include "base/descriptor.hpp"

// Unix sockets that have a path. None of these calls waits.
namespace manaq::bus {

// Throws Error.
[[nodiscard]] Descriptor unix_socket(int type);

// These return 0 or an errno, and throw Error for a path that no socket can have.
[[nodiscard]] int bind_to(const Descriptor& socket, const std::string& path);
[[nodiscard]] int connect_to(const Descriptor& socket, const std::string& path);

// The user at the other end.
[[nodiscard]] uid_t peer_user(const Descriptor& socket);

}  // namespace manaq::bus
