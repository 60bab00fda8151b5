// How a queue, admin or I/O, is connected.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "manaq/nvmf_initiator.hpp"
#include "nvmf/host/queue.hpp"

namespace manaq::nvmf::host {

inline constexpr std::size_t kMaxPaths = 16;
inline constexpr const char* kClosedHere = "it was closed at this end";

// Whom to connect to, and how.
struct Terms {
  // Fills in the defaults. Throws Error.
  Terms(const Device& device, std::vector<Endpoint> addresses, std::string subsystem_nqn,
        InitiatorOptions given);

  // "NQN at ADDRESS".
  [[nodiscard]] std::string name(const Endpoint& address) const;

  std::vector<Endpoint> paths;
  std::string nqn;
  InitiatorOptions options;
};

// One queue of a controller, before it is connected. It must outlive its tasks.
struct QueuePlan {
  // The RDMA connection.
  Task<Connection> open(Worker& worker, Duration limit) const;
  // Then the Connect command, and authentication if that is asked for. `scratch` is exposed, and
  // has at least 4,096 bytes. Returns the controller's id. `is_refused` is set before an Error
  // after which trying again will not help.
  Task<std::uint16_t> establish(Queue& queue, const Buffer& scratch, bool& is_refused) const;

  const Terms& terms;
  Endpoint address;
  std::uint16_t id = kAdminQueue;
  std::uint16_t controller_id = kAnyController;
  std::uint32_t depth = kAdminEntries - 1;
};

}  // namespace manaq::nvmf::host
