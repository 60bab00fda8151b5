#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "manaq/config.hpp"

struct rte_mbuf;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq {

namespace softnic {
class LentPort;
}

/// A DPDK port that the program runs itself, and shares with the software adapter.
///
/// At the end, destroy the device and then this; then stop the port, and call `rte_eal_cleanup`.
class SharedPort {
 public:
  /// Lends manaq a transmit queue of a configured port, which the program must then leave alone. It
  /// sets `config.port`, so that a device that is opened with `config` uses it. Throws Error.
  SharedPort(std::uint16_t port, std::uint16_t transmit_queue, Config& config);

  /// Takes the frames for `config.device.addresses` out of a received burst: RoCE, ARP, NDP and
  /// ping. The others move to its start, in order, and it returns how many those are. Any lcore may
  /// call it. Up to 511 frames wait for the device's next poll, and more are dropped.
  [[nodiscard]] std::size_t take(std::span<rte_mbuf*> burst) const noexcept;

 private:
  std::shared_ptr<softnic::LentPort> lent_;
};

}  // namespace manaq
