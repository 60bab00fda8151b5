#pragma once

#include <cstdint>
#include <string>

namespace manaq::softnic {

// The Linux network interface behind a DPDK device such as af_packet.
struct KernelInterface {
  static KernelInterface named(const std::string& name);

  std::uint32_t mtu;
  bool promiscuous;
};

}  // namespace manaq::softnic
