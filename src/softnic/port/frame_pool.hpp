#pragma once

#include <cstdint>

#include "base/pinned.hpp"

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq::softnic {

// The longest frame at an MTU: with the Ethernet header and a VLAN tag.
[[nodiscard]] constexpr std::uint32_t frame_bytes(std::uint32_t mtu) noexcept { return mtu + 18; }

// The mbufs of one adapter. Each holds a whole frame in one segment, with slack after it.
class FramePool : Pinned {
 public:
  static constexpr std::uint32_t kSlackBytes = 64;

  FramePool(std::uint32_t frames, std::uint32_t mtu);
  ~FramePool();

  [[nodiscard]] rte_mempool& get() const noexcept { return *pool_; }

 private:
  rte_mempool* pool_;
};

}  // namespace manaq::softnic
