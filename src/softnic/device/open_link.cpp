#include "softnic/device/open_link.hpp"

#include <vector>

#include "base/addresses.hpp"
#include "config/config.hpp"
#include "softnic/link/ethdev/ethdev_link.hpp"
#include "softnic/link/shm/shm_link.hpp"
#include "softnic/link/udp/udp_link.hpp"

namespace manaq::softnic {

std::unique_ptr<Link> open_link(const Config& config, const Traits& traits) {
  const bool driver_is_here = traits.in_drivers_process;
  const std::uint32_t mtu = config.adapter.mtu.value_or(traits.default_link_mtu);
  if (config.port.kind == PortKind::shm) return open_shm_link(config, mtu, driver_is_here);
  if (config.port.kind == PortKind::udp) return open_udp_link(config);
  const std::vector<IpAddress> addresses = settings::fixed_addresses(config);
  if (config.port.kind == PortKind::dpdk)
    return open_ethdev_link(config, driver_is_here ? addresses : std::vector<IpAddress>());
  return std::make_unique<Link>(mtu, config.adapter.mac.value_or(mac_for(addresses.front())));
}

}  // namespace manaq::softnic
