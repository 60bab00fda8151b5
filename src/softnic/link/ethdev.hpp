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
  struct Setup {
    std::uint32_t ring = 0;
    std::optional<std::uint32_t> mtu = {};  // without one, the device keeps its default
    std::uint16_t queues = 1;               // each way
    bool interrupts = false;                // for received frames
  };
  void start(const Setup& setup, rte_mempool& pool);
  void stop() noexcept;

  [[nodiscard]] EthdevId id() const noexcept { return id_; }
  // Throws if `result` is one of DPDK's negative error numbers.
  void check(int result, const char* verb) const;

 private:
  std::string name_;
  EthdevId id_ = 0;
  bool probed_ = false;
  bool started_ = false;
  std::optional<std::uint64_t> owner_;
};

}  // namespace manaq::softnic
