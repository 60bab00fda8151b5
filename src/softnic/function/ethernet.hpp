#pragma once

#include "base/pinned.hpp"
#include "hw/ethernet_commands.hpp"
#include "softnic/function/gdma.hpp"

namespace manaq::softnic {

// The commands of the Ethernet device, which has one port.
class Ethernet : Pinned {
 public:
  explicit Ethernet(const Adapter& adapter) noexcept : adapter_(adapter) {}

  void execute(Message& message) { message.dispatch<hw::QueryEthernet, hw::QueryVport>(*this); }

  [[nodiscard]] hw::QueryEthernet::Response run(const hw::QueryEthernet& /*request*/) const {
    const bool says_mtu = !adapter_.traits.oldest_versions;
    return {.vports = 1,
            .eqs = kMaxEqs,
            .largest_frame = static_cast<std::uint16_t>(says_mtu ? adapter_.port.mtu() + hw::kEthernetHeaderBytes : 0)};
  }

  [[nodiscard]] hw::QueryVport::Response run(const hw::QueryVport& request) const {
    require(request.index == 0, "no such port");
    return {.sqs = 1, .rqs = 1, .table_entries = 1, .mac = adapter_.mac, .vport = hw::VportHandle{1}};
  }

 private:
  const Adapter& adapter_;
};

}  // namespace manaq::softnic
