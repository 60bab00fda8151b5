#pragma once

#include <chrono>
#include <optional>

#include "base/pinned.hpp"
#include "driver/queues/address_vector.hpp"
#include "manaq/address.hpp"

namespace manaq::driver {

// Asks the network. Any thread may use it. Each call waits for its answer until `deadline`, and
// throws Error if the device is lost.
class Resolver : Pinned {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  virtual ~Resolver() = default;

  // `source` is the device's address to ask from.
  [[nodiscard]] virtual std::optional<MacAddress> resolve(const IpAddress& neighbour,
                                                          const IpAddress& source,
                                                          Deadline deadline) = 0;
  // The round-trip time.
  [[nodiscard]] virtual std::optional<std::chrono::nanoseconds> echo(const queues::Path& path,
                                                                     Deadline deadline) = 0;
  [[nodiscard]] virtual bool link_up() const noexcept = 0;
};

}  // namespace manaq::driver
