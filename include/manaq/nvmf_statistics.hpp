// What a target says of its hosts and its namespaces.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include "manaq/address.hpp"
#include "manaq/time.hpp"

namespace manaq::nvmf {

/// The commands of one kind that have been answered. Their latency lasts until the response is
/// posted, so that of a command that waits for nothing, such as a read of RAM, counts as 0.
struct CommandStatistics {
  /// The longest latency in each but the last of `latencies`: 1 µs, 2 µs, 4 µs and so on.
  [[nodiscard]] static constexpr Duration latency_bound(std::size_t index) noexcept {
    return std::chrono::microseconds(std::int64_t{1} << index);
  }

  std::uint64_t commands = 0;
  std::uint64_t errors = 0;  ///< Those of them that the target refused, or that the store failed.
  std::uint64_t bytes = 0;   ///< Of those that succeeded.
  Duration total_latency = {};
  std::array<std::uint64_t, 26> latencies = {};  ///< How many commands had each.
};

/// It counts from when the namespace got its disk.
struct NamespaceStatistics {
  std::string subsystem_nqn;
  std::uint32_t id = 0;
  std::uint64_t bytes = 0;
  CommandStatistics reads = {};
  CommandStatistics writes = {};
  CommandStatistics flushes = {};
  CommandStatistics zeroings = {};
  CommandStatistics deallocations = {};
  std::uint64_t media_errors = 0;  ///< The errors that were read errors or write faults.
};

/// One path of one host to a subsystem, or to the discovery service.
struct ConnectedHost {
  std::uint16_t controller_id = 0;
  std::string host_nqn;  ///< As the host gave it: any bytes but spaces and ASCII's controls.
  std::string subsystem_nqn;
  Endpoint peer;
  Endpoint local;
  std::size_t io_queues = 0;
  Instant since = {};  ///< By `Worker::now`.
};

struct HostEvent {
  enum class Kind : std::uint8_t { came, went };

  /// One line for a log, with all escaped that is not printable.
  [[nodiscard]] std::string to_string() const;

  Kind kind = Kind::came;
  ConnectedHost host;
  std::string why = {};  ///< Why it went.
};

}  // namespace manaq::nvmf
