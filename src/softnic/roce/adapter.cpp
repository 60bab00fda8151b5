#include "softnic/roce/adapter.hpp"

#include <algorithm>

namespace manaq::softnic {
namespace {

// Locally administered, and as unique as the end of the IP address.
MacAddress mac_for(const IpAddress& address) {
  MacAddress mac{{0x02, address.is_ipv4() ? std::uint8_t{0} : std::uint8_t{6}}};
  std::copy(address.bytes.end() - 4, address.bytes.end(), mac.bytes.begin() + 2);
  return mac;
}

}  // namespace

Adapter::Adapter(const Config& config, const Traits& device, const Clock& time)
    : traits(device),
      clock(time),
      faults(config.faults),
      window(config.adapter.window),
      vlan(config.port.vlan),
      capture_folder(config.adapter.capture_folder),
      port(config.port, config.adapter.mtu),
      mac(config.adapter.mac.value_or(
          port.mac().value_or(mac_for(config.device.addresses.at(0))))) {
  if (config.port.mbit_s != 0) bottleneck.emplace(config.port.mbit_s);
  if (!config.adapter.pcap.empty())
    capture = std::make_unique<Capture>(config.adapter.pcap, port.mtu(), vlan);
}

}  // namespace manaq::softnic
