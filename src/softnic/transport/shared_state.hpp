#pragma once

#include <cstdint>
#include <memory>

#include "base/clock.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/link/capture.hpp"
#include "softnic/link/port.hpp"
#include "softnic/memory/dma_space.hpp"
#include "softnic/memory/keys.hpp"
#include "softnic/memory/rcu.hpp"
#include "softnic/traits.hpp"
#include "softnic/transport/gid_table.hpp"
#include "softnic/transport/multicast.hpp"
#include "softnic/transport/pkey_table.hpp"

namespace manaq::softnic {

// What all queue pairs of an adapter share. They only read it.
struct SharedState : Immovable {
  SharedState(const Config& config, const Traits& device, const Clock& time,
              std::unique_ptr<Link> link);

  // The MAC address alone does not tell: another adapter may have the same.
  [[nodiscard]] bool is_own(const MacAddress& link_address,
                            const IpAddress& address) const noexcept {
    return link_address == mac && gids.contains(address);
  }

  Traits traits;
  Clock clock;
  FaultConfig faults;
  std::uint32_t window;
  std::uint16_t vlan;

  Port port;
  std::unique_ptr<Capture> capture;
  MacAddress mac;

  Rcu rcu;
  DmaSpace dma{rcu};
  KeyTable keys;
  GidTable gids;
  PkeyTable pkeys;
  Multicast multicast;
};

}  // namespace manaq::softnic
