#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "manaq/address.hpp"
#include "softnic/link/ethdev.hpp"
#include "softnic/link/ethdev/frame_ring.hpp"
#include "softnic/link/frame_pool.hpp"

namespace manaq::softnic {

// A port that the program runs itself. It lends one transmit queue, and hands over the frames for
// some addresses.
class LentPort : Immovable {
 public:
  // Throws Error.
  [[nodiscard]] static std::shared_ptr<LentPort> lend(EthdevId id, std::uint16_t queue,
                                                      std::vector<IpAddress> addresses);
  // The one that `port.device` names, if any, which is in use for as long as the result lasts.
  // Throws Error.
  [[nodiscard]] static std::shared_ptr<LentPort> borrow(const std::string& name);

  LentPort(EthdevId id, std::uint16_t queue, std::vector<IpAddress> addresses);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] EthdevId id() const noexcept { return id_; }
  [[nodiscard]] std::uint16_t queue() const noexcept { return queue_; }
  [[nodiscard]] std::uint32_t mtu() const noexcept { return mtu_; }
  [[nodiscard]] const FramePool& pool() const noexcept { return pool_; }
  [[nodiscard]] std::uint64_t dropped() const noexcept { return dropped_; }

  // As `SharedPort::take`.
  [[nodiscard]] std::size_t take(std::span<rte_mbuf*> burst) noexcept;
  [[nodiscard]] std::size_t receive(std::span<rte_mbuf*> frames) noexcept {
    return taken_.take(frames);
  }

 private:
  void give_back() noexcept;
  [[nodiscard]] bool is_ours(const rte_mbuf& frame) const noexcept;

  FrameRing taken_;
  EthdevId id_;
  std::uint16_t queue_;
  std::uint32_t mtu_;
  std::vector<IpAddress> addresses_;
  const FramePool& pool_;
  std::atomic<bool> is_in_use_ = false;
  std::atomic<std::uint64_t> dropped_ = 0;
};

}  // namespace manaq::softnic
