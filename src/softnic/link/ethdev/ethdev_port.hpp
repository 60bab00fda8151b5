#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "base/scope_exit.hpp"
#include "base/service_thread.hpp"
#include "manaq/config.hpp"
#include "softnic/link/ethdev/device_traits.hpp"
#include "softnic/link/ethdev/lent_port.hpp"
#include "softnic/link/ethdev/packet_socket.hpp"
#include "softnic/link/ethdev/receive_interrupts.hpp"
#include "softnic/link/frame_pool.hpp"

struct rte_mbuf;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq::softnic {

// A started DPDK port: ours, or one that the program lends. One thread at a time receives, and one
// transmits on each queue.
class EthdevPort : Immovable {
 public:
  // Does not wait for the link to come up.
  EthdevPort(const PortConfig& config, std::optional<std::uint32_t> mtu,
             std::uint16_t wanted_queues = 1);

  // Enough frames for the rings, and 4,096 more. All must be back before the port closes.
  [[nodiscard]] const FramePool& pool() const noexcept { return lent_ ? lent_->pool() : *pool_; }
  [[nodiscard]] std::uint16_t queues() const noexcept { return queues_; }
  // Null if it can only be polled.
  [[nodiscard]] ReceiveInterrupts* interrupts() const noexcept { return interrupts_.get(); }
  [[nodiscard]] std::uint32_t mtu() const noexcept { return traits_.mtu; }
  [[nodiscard]] MacAddress mac() const noexcept { return mac_; }
  // Throws Error if another device on the same kernel interface has the address.
  void claim(const IpAddress& address);

  // Gives whole frames of one segment, without the tag of the link's VLAN. For a link with none
  // that is a priority tag, and frames of other VLANs come as they are.
  [[nodiscard]] std::size_t receive(std::span<rte_mbuf*> frames) noexcept;
  // Takes the first n frames, and leaves the rest as they were. While the link is down it drops
  // all. On a VLAN the tag is written in place, so a frame that has another owner is dropped.
  [[nodiscard]] std::size_t transmit(std::span<rte_mbuf*> frames, std::uint16_t queue = 0) noexcept;

  // Any thread may ask these.
  [[nodiscard]] bool link_up() const noexcept { return up_.load(std::memory_order_relaxed); }
  // Frames that the port discarded: the link was down, or they were too long or of another VLAN.
  [[nodiscard]] std::uint64_t dropped() const noexcept {
    return dropped_ + (lent_ ? lent_->dropped() : 0);
  }

 private:
  static constexpr std::uint32_t kAnyLength = std::numeric_limits<std::uint32_t>::max();

  void start_own(const PortConfig& config, std::optional<std::uint32_t> mtu,
                 std::uint16_t wanted_queues);
  void check_link() noexcept;
  [[nodiscard]] std::size_t receive_burst(std::span<rte_mbuf*> frames) noexcept;
  [[nodiscard]] std::size_t transmit_burst(std::span<rte_mbuf*> frames,
                                           std::uint16_t queue) const noexcept;
  std::size_t keep_acceptable(std::span<rte_mbuf*> frames) noexcept;
  [[nodiscard]] bool is_whole(const rte_mbuf& frame) const noexcept;
  std::size_t transmit_with_care(std::span<rte_mbuf*> frames, std::uint16_t queue) noexcept;
  bool prepare(rte_mbuf*& frame) const noexcept;
  void try_long_frame(rte_mbuf* frame) noexcept;
  std::size_t drop(std::span<rte_mbuf*> frames) noexcept;

  std::optional<FramePool> pool_;  // the device's rings hold its frames
  std::optional<Ethdev> device_;
  std::shared_ptr<LentPort> lent_;  // instead of those two
  std::unique_ptr<ReceiveInterrupts> interrupts_;
  EthdevId id_ = 0;
  std::uint16_t queues_ = 1;
  std::uint16_t next_to_read_ = 0;
  DeviceTraits traits_{};
  std::uint16_t vlan_;
  MacAddress mac_;
  std::optional<PacketSocket> socket_;
  std::uint32_t longest_sent_ = kAnyLength;  // with af_packet, the longest that has gone through
  std::vector<Descriptor> claims_;
  std::optional<ScopeExit<std::function<void()>>> promiscuous_;
  std::atomic<bool> up_ = false;
  std::atomic<std::uint64_t> dropped_ = 0;
  std::optional<ServiceThread> watcher_;
};

}  // namespace manaq::softnic
