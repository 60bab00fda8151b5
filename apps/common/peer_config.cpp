#include "common/peer_config.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <vector>

#include "common/program.hpp"

namespace manaq::app {

bool is_embedded(const Config& config) { return config.device.name == DeviceConfig{}.name; }

bool is_kernels(const Config& config) { return config.device.name.starts_with("kernel"); }

bool shares_addresses(const Config& config) {
  return is_kernels(config) || (is_embedded(config) && config.port.kind == PortKind::udp);
}

void require_local_link(const Config& config, const std::string& action,
                        const std::string& remedy) {
  if ((is_embedded(config) && config.port.kind == PortKind::shm) || shares_addresses(config))
    return;
  refuse({action, "that needs two software adapters on the local link", remedy});
}

std::string unique_link_name(std::string_view program) {
  return fmt::format("{}-{}-{:x}", program, getpid(), std::random_device()());
}

bool take_free_addresses(Config& config, const std::vector<IpAddress>& reserved) {
  DeviceConfig& device = config.device;
  if (!is_embedded(config) || config.port.kind != PortKind::shm) return shares_addresses(config);
  if (device.addresses == DeviceConfig{}.addresses) device.addresses.clear();
  for (const IpAddress& address : reserved) {
    if (std::ranges::count(device.reserved, address) == 0) device.reserved.push_back(address);
  }
  return true;
}

bool take_client_addresses(Config& config, std::optional<IpAddress> server) {
  std::vector<IpAddress> reserved = DeviceConfig{}.addresses;
  if (server) reserved.push_back(*server);
  return take_free_addresses(config, reserved);
}

void take_next_addresses(Config& config) {
  if (shares_addresses(config)) return;
  std::vector<IpAddress>& addresses = config.device.addresses;
  const std::vector<IpAddress> taken = addresses;
  // A device has at most 16, which rule out too few of the 255 steps for this to go on for ever.
  while (std::ranges::find_first_of(addresses, taken) != addresses.end()) {
    for (IpAddress& address : addresses) ++address.bytes.back();
  }
}

void take_other_seed(Config& config) { config.faults.seed = ~config.faults.seed; }

void make_other_end(Config& config) {
  take_next_addresses(config);
  take_other_seed(config);
  if (config.adapter.mac) ++config.adapter.mac->bytes.back();
}

}  // namespace manaq::app
