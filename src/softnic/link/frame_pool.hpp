#pragma once

#include <cstddef>
#include <cstdint>

#include "base/immovable.hpp"
#include "softnic/link/frame.hpp"

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq::softnic {

// 4,096 in the engines' hands, and some in the caches of an lcore and of the progress thread.
inline constexpr std::uint32_t kEngineFrames = 4096 + 768;

// The mbufs of one adapter. Each holds a whole frame in one segment, with slack after it.
class FramePool : Immovable {
 public:
  FramePool(std::uint32_t frames, std::uint32_t mtu);
  ~FramePool();

  [[nodiscard]] rte_mempool& get() const noexcept { return *pool_; }
  // Sizes the cache of each lcore, so that those that have gone idle never hold all the frames. No
  // thread may be using the pool.
  void share_among(std::size_t engines) const noexcept;

 private:
  rte_mempool* pool_;
};

}  // namespace manaq::softnic
