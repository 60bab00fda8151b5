#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/config.hpp"
#include "manaq/device_types.hpp"
#include "manaq/handle.hpp"

namespace manaq {

namespace api {
class RenewableDevice;
}
namespace driver {
class Context;
class Device;
}  // namespace driver

/// An open MANA function. It stays open until the last object made from it is gone.
/// Any thread may use it.
class Device : public detail::Handle<api::RenewableDevice> {
 public:
  /// Opens the device that `config` names, and starts the EAL first if nobody has. Throws Error.
  explicit Device(const Config& config);
  using Handle::Handle;

  [[nodiscard]] const Limits& limits() const noexcept;
  [[nodiscard]] MacAddress mac() const noexcept;
  /// The GID table.
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept;

  /// The P_Key table, of `Limits::max_pkeys` entries. The first is always 0xFFFF.
  [[nodiscard]] std::vector<std::uint16_t> pkeys() const;
  /// Joins a partition: as a full member if bit 15 of `value` is set. 0 empties the entry, and the
  /// queue pairs that use it then send and receive nothing. Raises IBV_EVENT_PKEY_CHANGE.
  void set_pkey(std::uint16_t index, std::uint16_t value);

  /// Says which MAC address reaches `peer`, for connections and address handles made from now on.
  /// Other peers are asked for theirs when it is needed, with ARP or NDP.
  void add_neighbour(const IpAddress& peer, const MacAddress& mac);

  /// Sends one ICMP echo request, and returns the round-trip time: zero for an address of the
  /// device's own. Returns nothing if `timeout` passes first, which includes finding the peer.
  /// On the UDP link it is a probe that only manaq answers. On a kernel's device it throws Error.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> ping(
      const IpAddress& peer, std::chrono::milliseconds timeout = std::chrono::seconds(2)) const;

  /// False while frames for other adapters would be lost, as while the local link has no other
  /// process.
  [[nodiscard]] bool link_up() const noexcept;
  /// Whether only this machine can reach it: the embedded adapter, on the local link or on none.
  [[nodiscard]] bool link_is_local() const noexcept;
  /// Whether it has its host's addresses, as the host's other processes do: on the UDP link, and
  /// through the kernel.
  [[nodiscard]] bool shares_addresses() const noexcept;
  /// Whether another process of the local link has one of its addresses. The device stays off the
  /// link until that has left.
  [[nodiscard]] bool address_is_taken() const noexcept;

  /// Ends its use, as if the host had taken it away: every request completes, and
  /// IBV_EVENT_DEVICE_FATAL comes.
  void give_up(std::string_view reason) noexcept;

  /// Takes the oldest event, if one waits.
  [[nodiscard]] std::optional<Event> next_event();
  /// Readable for as long as an event waits.
  [[nodiscard]] int event_fd() const noexcept;

  /// Asks the device, with a command.
  [[nodiscard]] Counters counters() const;

  /// For manaq's own use: the driver's device. It is another once a Runtime has opened it again.
  friend std::shared_ptr<driver::Device> driver_of(const Device& device) noexcept;
};

/// One lcore's way into a device: a doorbell page, and its share of the software adapter.
///
/// A context, its completion queues and their queue pairs take no lock, so only one thread at a
/// time may use, create or destroy any of them. Give each lcore its own.
class Context : public detail::Handle<driver::Context> {
 public:
  explicit Context(const Device& device);
  using Handle::Handle;

  /// Sleeps until one of the context's armed completion queues may have something, or `limit` has
  /// passed, or a signal comes. Returns true for the first. Then poll each queue until it is empty,
  /// and arm it again.
  bool wait(std::chrono::milliseconds limit) noexcept;
  /// For a program's own event loop: readable while `wait` would return true at once.
  [[nodiscard]] int event_fd() const noexcept;
};

}  // namespace manaq
