// What two processes of the local link say on the socket between them. The caller starts with
// Call, and the other answers with Hello, which the caller returns. No descriptor goes to a process
// before it has spoken: those that wait for a stopped one would count against all of its user's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "manaq/address.hpp"
#include "softnic/link/peer.hpp"

namespace manaq::softnic::shm {

inline constexpr std::uint8_t kVersion = 1;
inline constexpr std::ptrdiff_t kMostAddresses = 16;

// The first byte.
enum class Type : std::uint8_t {
  wake = static_cast<std::uint8_t>(Peer::kWake),  // alone
  call,
  hello,
  ring,
  wake_socket,
  sockets,   // with a socket on which it wants the UDP link's; and there, with those
  farewell,  // alone: it ends in order, and is not killed
  frame,     // and one that is for no queue pair
};

struct Call {
  Type type = Type::call;
  std::uint8_t version = kVersion;
  std::uint8_t number = 0;  // of the caller's name
  std::array<std::uint8_t, 5> reserved = {};
  std::uint64_t incarnation = 0;  // random
};

// With the directory, and a pidfd if the kernel has them.
struct Hello {
  Type type = Type::hello;
  std::uint8_t wants_icrc = 0;
  MacAddress mac = {};
  std::uint64_t incarnation = 0;
  std::uint32_t mtu = 0;
  std::uint32_t address_count = 0;  // 0 if its driver is in another process
  std::array<IpAddress, kMostAddresses> addresses = {};
};

// With its memory.
struct Ring {
  Type type = Type::ring;
  QueueIndex from = 0;
  QueueIndex to = 0;
};

// With the socket.
struct WakeSocket {
  Type type = Type::wake_socket;
  QueueIndex queue = 0;
};

struct Message {
  // Throws Error, with `protocol_error`, unless it is such a one, with so many descriptors or more.
  template <class Body>
  [[nodiscard]] Body as(std::size_t least_files) const {
    require(sizeof(Body), least_files);
    return load<Body>(bytes.data());
  }
  [[nodiscard]] Type type() const noexcept { return static_cast<Type>(bytes.front()); }

  std::span<const std::byte> bytes;  // empty at the end of the connection
  std::vector<Descriptor> files;

 private:
  void require(std::size_t size, std::size_t least_files) const;
};

// Returns 0 or an errno. The message is `head` and then `rest`, with at most a file for each block.
[[nodiscard]] int send(int socket, std::span<const std::byte> head, std::span<const int> files = {},
                       std::span<const std::byte> rest = {}) noexcept;
// The oldest message, if any waits. It stays there until `consume`, so nothing is lost if this
// process is short of descriptors or memory. Throws Error.
[[nodiscard]] std::optional<Message> peek(int socket, std::span<std::byte> buffer,
                                          std::size_t most_files = 2);
void consume(int socket) noexcept;

}  // namespace manaq::softnic::shm
