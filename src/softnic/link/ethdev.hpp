#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/immovable.hpp"

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq::softnic {

using EthdevId = std::uint16_t;

inline constexpr std::string_view kAfPacket = "net_af_packet";

// A DPDK Ethernet device. One that the EAL has already is borrowed; any other is probed, and
// removed again.
class Ethdev : Immovable {
 public:
  // A name, or device arguments.
  explicit Ethdev(const std::string& device);
  ~Ethdev();

  // DPDK's list of devices is not thread-safe. Whoever walks it holds this.
  [[nodiscard]] static std::unique_lock<std::recursive_mutex> lock_list();

  // Keeps the device from other ports, and out of the program's RTE_ETH_FOREACH_DEV.
  void claim();
  // One queue each way. Without an MTU the device keeps its default.
  void configure(std::uint32_t ring, std::optional<std::uint32_t> mtu);
  void receive_into(rte_mempool& pool) const;
  void start();
  void stop() noexcept;

  [[nodiscard]] EthdevId id() const noexcept { return id_; }
  [[nodiscard]] bool link_up() const noexcept;
  // Throws if `result` is one of DPDK's negative error numbers.
  void check(int result, const char* verb) const;

 private:
  std::string name_;
  EthdevId id_ = 0;
  bool probed_ = false;
  bool started_ = false;
  std::optional<std::uint64_t> owner_;
  std::uint16_t receive_ring_ = 0;
};

}  // namespace manaq::softnic
