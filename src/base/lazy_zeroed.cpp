#include "base/lazy_zeroed.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/prefetch.hpp"
#include "base/sanitizers.hpp"

namespace manaq {
namespace {

// Anything larger has a mapping of its own, which goes back to the system.
constexpr std::size_t kMostPooledBytes = 64 << 10;
constexpr std::size_t kChunkBytes = 256 << 10;

struct Pool {
  std::size_t blocks = 0;
  std::span<std::byte> fresh;    // the rest of the newest chunk
  std::vector<std::byte*> free;  // with room for all
};

constinit std::mutex pools_mutex;  // NOLINT(*-non-const-global-variables)
// At load, so that a fork takes this lock after those that are held around it.
[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    [] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); }, [] { pools_mutex.unlock(); });

// Never destroyed: a static object may hold a device.
Pool& pool_of(std::size_t block) {
  static auto* const kPools = new std::map<std::size_t, Pool>;
  return (*kPools)[block];
}

std::size_t block_for(std::size_t bytes) noexcept { return round_up(bytes, kCacheLineBytes); }

std::byte* map_zeros(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_with_errno(fmt::format("allocate {} bytes", bytes));
  if (add_leak_root != nullptr) add_leak_root(start, bytes);  // a `wr_id` may be a pointer
  return static_cast<std::byte*>(start);
}

void grow(Pool& pool, std::size_t block) {
  const std::size_t count = std::min<std::size_t>(kChunkBytes / block, 64);
  if (pool.free.capacity() < pool.blocks + count) pool.free.reserve(2 * (pool.blocks + count));
  pool.fresh = {map_zeros(count * block), count * block};
  pool.blocks += count;
}

// Writes only to pages that have been written. The comparison reads padding, and valgrind's
// suppression for that knows it by `memcmp`.
void clear(std::span<std::byte> rest) noexcept {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  while (!rest.empty()) {
    const std::size_t bytes =
        std::min(rest.size(), kPageBytes - address_of(rest.data()) % kPageBytes);
    if (std::memcmp(rest.data(), kZeros.data(), bytes) != 0) std::memset(rest.data(), 0, bytes);
    rest = rest.subspan(bytes);
  }
}

}  // namespace

std::byte* take_lazy_zeros(std::size_t bytes) {
  if (bytes > kMostPooledBytes) return map_zeros(bytes);
  const std::scoped_lock lock(pools_mutex);
  const std::size_t block = block_for(bytes);
  Pool& pool = pool_of(block);
  if (!pool.free.empty()) {
    std::byte* const used = pool.free.back();
    pool.free.pop_back();
    return used;
  }
  if (pool.fresh.empty()) grow(pool, block);
  return std::exchange(pool.fresh, pool.fresh.subspan(block)).data();
}

void give_back_lazy_zeros(std::span<std::byte> bytes) noexcept {
  if (bytes.size() > kMostPooledBytes) {
    if (remove_leak_root != nullptr) remove_leak_root(bytes.data(), bytes.size());
    munmap(bytes.data(), bytes.size());
    return;
  }
  clear(bytes);
  const std::scoped_lock lock(pools_mutex);
  pool_of(block_for(bytes.size())).free.push_back(bytes.data());
}

}  // namespace manaq
