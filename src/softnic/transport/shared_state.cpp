#include "softnic/transport/shared_state.hpp"

#include <utility>

namespace manaq::softnic {

SharedState::SharedState(const Config& config, const Traits& device, const Clock& time,
                         std::unique_ptr<Link> link)
    : traits(device),
      clock(time),
      faults(config.faults),
      window(config.adapter.window),
      vlan(config.port.vlan),
      port(std::move(link), config.port.icrc),
      mac(port.link().mac()) {
  // The host's sockets would have to join each group.
  if (port.link().uses_host_sockets()) traits.features &= ~hw::extension::kMulticast;
  window = std::min(window, port.link().most_packets_in_flight());
  if (!config.adapter.pcap.empty())
    capture = std::make_unique<Capture>(config.adapter.pcap, port.mtu(), vlan);
}

}  // namespace manaq::softnic
