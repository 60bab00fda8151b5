#include "softnic/memory/rcu.hpp"

#include <thread>

#include "base/membarrier.hpp"

namespace manaq::softnic {

Rcu::Rcu() noexcept : kernel_fences_(enable_membarrier()) {}

void Rcu::synchronize() const noexcept {
  // After this, a read section either shows in its count or sees what the caller has changed.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (kernel_fences_) membarrier();
  for (const Page& page : pages_) {
    const std::uint32_t seen = page.count.load(std::memory_order_acquire);
    while (seen % 2 == 1 && page.count.load(std::memory_order_acquire) == seen)
      std::this_thread::yield();
  }
}

}  // namespace manaq::softnic
