#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "nvmf/fixture.hpp"
#include "nvmf/pages.hpp"
#include "nvmf/wire.hpp"

namespace manaq::test {

// One queue of a host that sends whatever the test says.
struct RawQueue {
  RawQueue(Fabric& owner, std::uint16_t queue_id, const ConnectionOptions& options = {},
           std::uint16_t depth = kAdminEntries);

  [[nodiscard]] static ConnectData greeting(std::uint16_t controller_id = kAnyController,
                                            std::string_view nqn = kNqn,
                                            std::string_view host_nqn = kHostNqn);
  // The start of `memory`.
  [[nodiscard]] Sgl keyed(std::uint32_t bytes) const { return Sgl::keyed(memory.remote(), bytes); }

  // Returns the receive for its response, which lands in `reply`.
  Operation post(const Command& command, std::string_view in_capsule = {});
  // Throws if the connection closes instead.
  Response call(const Command& command, std::string_view in_capsule = {});
  Code code_of(Command command, const Sgl& sgl, std::string_view in_capsule = {});
  Response connect(const ConnectData& data, std::optional<ConnectTerms> terms = {});
  // Connects an admin queue, enables the controller, and returns its id.
  std::uint16_t enable(std::string_view nqn = kNqn, std::uint32_t keep_alive_ms = 0);

  Fabric& fabric;
  std::uint16_t id;
  std::uint16_t entries;
  Connection connection;
  Buffer memory;
  Buffer reply;
};

// An enabled controller with one I/O queue.
struct RawHost {
  explicit RawHost(Fabric& fabric, const ConnectionOptions& io_options = {},
                   std::uint32_t keep_alive_ms = 0);

  RawQueue admin;
  std::uint16_t controller_id;
  RawQueue io;
};

[[nodiscard]] constexpr Command io_command(Opcode opcode, std::uint64_t first, std::uint32_t blocks,
                                           const Sgl& sgl = {}) {
  return {.opcode = opcode,
          .namespace_id = 1,
          .sgl = sgl,
          .dword10 = static_cast<std::uint32_t>(first),
          .dword11 = static_cast<std::uint32_t>(first >> 32),
          .dword12 = blocks - 1};
}

template <class Object>
[[nodiscard]] std::string_view as_text(const Object& object) {
  return {reinterpret_cast<const char*>(&object), sizeof object};
}

}  // namespace manaq::test
