#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>

#include "base/immovable.hpp"
#include "driver/queues/address_vector.hpp"
#include "manaq/address.hpp"
#include "manaq/error.hpp"

namespace manaq::driver {

// Asks the network. Any thread may use it. A call with a `deadline` waits for its answer until
// then, and throws Error if the device is lost.
class Resolver : Immovable {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  virtual ~Resolver() = default;

  // How long to wait after a request: the pause doubles, up to a quarter of the time allowed.
  [[nodiscard]] static std::chrono::nanoseconds pause_after(
      unsigned earlier_requests, std::chrono::nanoseconds allowed) noexcept {
    return allowed / (16 >> std::min(earlier_requests, 2U));
  }

  // `source` is the device's address to ask from.
  [[nodiscard]] virtual std::optional<MacAddress> resolve(const IpAddress& neighbour,
                                                          const IpAddress& source,
                                                          Deadline deadline) = 0;
  // The two halves of `resolve`, for a caller that cannot wait: what is known, and one request.
  [[nodiscard]] virtual std::optional<MacAddress> find(const IpAddress& neighbour) = 0;
  virtual void solicit(const IpAddress& neighbour, const IpAddress& source) = 0;
  // Those that have answered, and with no MAC address those that have been asked.
  [[nodiscard]] virtual std::map<IpAddress, std::optional<MacAddress>> neighbours() { return {}; }
  // The largest path MTU that is not known to be too much for the way to a peer. It never waits,
  // and gives nothing while it is finding out.
  [[nodiscard]] virtual std::optional<ibv_mtu> path_mtu(const queues::Path& /*path*/) {
    return IBV_MTU_4096;
  }
  // The round-trip time.
  [[nodiscard]] virtual std::optional<std::chrono::nanoseconds> echo(const queues::Path& path,
                                                                     Deadline deadline) = 0;
  [[nodiscard]] virtual bool link_up() const noexcept = 0;
  // None if it is only that ARP or NDP has had no answer.
  [[nodiscard]] virtual std::optional<Error::Text> why_unreachable(const IpAddress& /*peer*/) {
    return std::nullopt;
  }
};

}  // namespace manaq::driver
