#include "softnic/link/frame_pool.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kCachedFrames = 256;
constexpr std::size_t kFramesKeptInAll = 2048;

rte_mempool* create_pool(std::uint32_t frames, std::uint32_t mtu) {
  const std::string action = fmt::format("allocate {} frames for an MTU of {}", frames, mtu);
  // Intel's NICs count a buffer in whole KiB, rounded down, and would split a frame.
  const std::uint64_t room =
      RTE_PKTMBUF_HEADROOM +
      round_up<std::uint64_t>(std::uint64_t{mtu} + frame_bytes(0) + kFrameSlackBytes, 1024);
  if (room > std::numeric_limits<std::uint16_t>::max()) {
    fail_invalid({.action = action,
                  .cause = "an mbuf holds less than 64 KiB",
                  .remedy = "lower adapter.mtu"});
  }

  static std::atomic<unsigned> pools_made;
  const std::string name = fmt::format("manaq_frames_{}", pools_made++);
  // An lcore's cache must not be able to starve the others.
  const std::uint32_t cached = frames >= 4 * kCachedFrames ? kCachedFrames : 0;
  // Where no device can do DMA, frames may straddle small pages, which halves the memory.
  const unsigned flags =
      rte_eal_has_hugepages() != 0 || rte_eal_has_pci() != 0 ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
  rte_pktmbuf_pool_private layout{};
  layout.mbuf_data_room_size = static_cast<std::uint16_t>(room);

  const auto mbuf_bytes = static_cast<unsigned>(sizeof(rte_mbuf) + room);
  rte_mempool* const pool = rte_mempool_create(name.c_str(), frames, mbuf_bytes, cached,
                                               sizeof layout, rte_pktmbuf_pool_init, &layout,
                                               rte_pktmbuf_init, nullptr, SOCKET_ID_ANY, flags);
  if (pool == nullptr) {
    throw Error(std::errc::not_enough_memory,
                {.action = action,
                 .cause = fmt::format("they need {} MiB of DPDK's memory: {}",
                                      (std::uint64_t{frames} * mbuf_bytes >> 20) + 1,
                                      rte_strerror(rte_errno)),
                 .remedy = "give the EAL more with -m, or lower port.ring or adapter.mtu"});
  }
  return pool;
}

}  // namespace

FramePool::FramePool(std::uint32_t frames, std::uint32_t mtu) : pool_(create_pool(frames, mtu)) {}

FramePool::~FramePool() { rte_mempool_free(pool_); }

// The thread that serves idle engines has a cache too.
void FramePool::share_among(std::size_t engines) const noexcept {
  const std::size_t threads = std::max<std::size_t>(engines, rte_lcore_count()) + 1;
  const auto frames = static_cast<std::uint32_t>(
      std::min<std::size_t>(kCachedFrames, kFramesKeptInAll / std::bit_ceil(threads) / 2));
  for (unsigned lcore = 0; lcore < RTE_MAX_LCORE; ++lcore) {
    rte_mempool_cache* const cache = rte_mempool_default_cache(pool_, lcore);
    if (cache == nullptr) return;
    rte_mempool_cache_flush(cache, pool_);
    cache->size = frames;
    cache->flushthresh = cache->size * 3 / 2;
  }
}

}  // namespace manaq::softnic
