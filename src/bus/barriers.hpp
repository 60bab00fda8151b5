#pragma once

#include <atomic>

// A PCI device lies outside the domain that the C++ memory model orders.
namespace manaq::bus {

// Stores to DMA memory before this reach the device ahead of a register write after it.
inline void before_register_write() noexcept {
#if defined(__aarch64__)
  asm volatile("dmb oshst" ::: "memory");
#elif defined(__x86_64__)
  std::atomic_signal_fence(std::memory_order_seq_cst);  // uncached stores stay in order
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Stores to write-combining memory before this leave the CPU ahead of any after it.
inline void flush_combined_writes() noexcept {
#if defined(__aarch64__)
  asm volatile("dsb st" ::: "memory");
#elif defined(__x86_64__)
  asm volatile("sfence" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Loads from DMA memory after this see what the device wrote ahead of a load before it.
inline void after_dma_flag_read() noexcept {
#if defined(__aarch64__)
  asm volatile("dmb oshld" ::: "memory");
#elif !defined(__x86_64__)
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace manaq::bus
