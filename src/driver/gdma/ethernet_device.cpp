#include "driver/gdma/ethernet_device.hpp"

#include <algorithm>
#include <string>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::driver {

EthernetDevice::EthernetDevice(Function& function, hw::DeviceId id, const DeviceConfig& config)
    : Registration(function, id) {
  const auto device = call(hw::QueryEthernet{});
  if (device.vports == 0) {
    throw Error(std::errc::network_down,
                {.action = "open the device", .cause = "it has no Ethernet port"});
  }
  choose_vport(device.vports, config.mac);
  choose_mtu(device.largest_frame > hw::kEthernetHeaderBytes
                 ? device.largest_frame - hw::kEthernetHeaderBytes
                 : hw::kDefaultMtu,
             config.mtu);
}

void EthernetDevice::choose_vport(std::uint32_t vports, const std::optional<MacAddress>& wanted) {
  std::vector<hw::VportHandle> handles;
  std::string choices;
  for (std::uint32_t index = 0; index < vports; ++index) {
    const auto vport = call(hw::QueryVport{.index = index});
    macs_.push_back(vport.mac);
    handles.push_back(vport.vport);
    choices += (index == 0 ? "" : " or ") + vport.mac.to_string();
  }
  const MacAddress chosen = wanted.value_or(macs_.front());
  index_ = static_cast<std::uint32_t>(std::ranges::find(macs_, chosen) - macs_.begin());
  if (index_ == vports) {
    fail_invalid({.action = "use the port " + chosen.to_string(),
                  .cause = "the function has none with that MAC address",
                  .remedy = "set device.mac to " + choices});
  }
  vport_ = handles[index_];
}

// Hardware reports what it could carry, and not what its network does. Linux starts at 1,500 too.
void EthernetDevice::choose_mtu(std::uint32_t largest, std::optional<std::uint32_t> wanted) {
  const std::uint32_t usual = function().has_extensions() ? largest : hw::kDefaultMtu;
  mtu_ = wanted.value_or(std::min(largest, function().bus().link_mtu().value_or(usual)));
  if (mtu_ <= largest) return;
  fail_invalid({.action = fmt::format("use an MTU of {}", mtu_),
                .cause = fmt::format("the device's largest is {}", largest),
                .remedy = "lower device.mtu, or leave it out"});
}

std::optional<std::uint32_t> EthernetDevice::query_mbit_s() const {
  try {
    const auto link = call(hw::QueryLink{.vport = vport_});
    if (link.is_unknown == 0 && link.mbit_s != 0) return link.mbit_s;
  } catch (const Error& error) {
    if (function().health().lost()) throw;
    log::debug("{}", error.what());
  }
  return std::nullopt;
}

}  // namespace manaq::driver
