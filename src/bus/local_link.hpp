#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/address.hpp"

namespace manaq::bus {

// Stands for every peer that the host's own IP stack reaches.
inline constexpr MacAddress kMacOfOtherHosts{{0x02, 0xFF, 0, 0, 0, 0}};

// What the local link does for its processes that a host's kernel would, and no adapter does: it
// shares out addresses and ports, and tells when a process has ended. Any thread may use it.
class LocalLink : Immovable {
 public:
  // Another process, for as long as it is on the link. No value is used twice.
  enum class PeerId : std::uint32_t { none };
  struct Port {
    friend auto operator<=>(const Port&, const Port&) = default;

    bool for_datagrams;
    std::uint16_t number;
  };
  // What lasts until the last copy is gone, which is before the link closes.
  using Lease = std::shared_ptr<void>;
  // For `host_interface`, if that is in another network namespace than the driver.
  static constexpr int kInterfaceElsewhere = 0;

  [[nodiscard]] virtual const std::vector<IpAddress>& addresses() const noexcept = 0;
  [[nodiscard]] virtual bool address_is_taken() const noexcept = 0;
  // On the UDP link, the index of the interface whose addresses all the processes have. A message
  // for QP 1 then goes to the process whose number is the top byte of its communication ID.
  [[nodiscard]] virtual std::optional<int> host_interface() const noexcept = 0;
  [[nodiscard]] virtual std::uint8_t own_number() const noexcept = 0;

  [[nodiscard]] virtual PeerId peer_numbered(std::uint8_t number) const noexcept = 0;
  [[nodiscard]] virtual PeerId peer_at(const MacAddress& mac) const noexcept = 0;
  // `tell` is called on another thread, once the last frames of a peer have been dealt with.
  [[nodiscard]] virtual Lease watch_departures(std::function<void()> tell) = 0;

  // Says that this process listens there. Null if another does, and our addresses are automatic or
  // the host's. Throws Error.
  [[nodiscard]] virtual Lease listen(Port port) = 0;
  // Another process's address, of the same IP version as `like`.
  [[nodiscard]] virtual std::optional<IpAddress> find_listener(
      Port port, const IpAddress& like) const noexcept = 0;

 protected:
  ~LocalLink() = default;
};

}  // namespace manaq::bus
