#pragma once

#include <rte_mbuf.h>
#include <rte_ring.h>

#include <array>
#include <cstddef>
#include <span>

#include "base/immovable.hpp"
#include "base/race_annotations.hpp"

namespace manaq::softnic {

// Frames on their way to an engine, from any thread.
class FrameRing : Immovable {
 public:
  static constexpr unsigned kSlots = 512;

  FrameRing() noexcept { rte_ring_init(ring(), "inbox", kSlots, 0); }
  ~FrameRing() { clear(); }

  void clear() noexcept {
    for (std::array<rte_mbuf*, 1> frame{}; take(frame) != 0;) rte_pktmbuf_free(frame[0]);
  }

  // Returns how many fitted.
  [[nodiscard]] std::size_t put(std::span<rte_mbuf* const> frames) noexcept {
    annotate_release(*this);
    return rte_ring_mp_enqueue_burst(ring(), reinterpret_cast<void* const*>(frames.data()),
                                     static_cast<unsigned>(frames.size()), nullptr);
  }

  [[nodiscard]] bool empty() noexcept { return rte_ring_empty(ring()) != 0; }
  [[nodiscard]] std::size_t take(std::span<rte_mbuf*> frames) noexcept {
    const std::size_t count =
        rte_ring_mc_dequeue_burst(ring(), reinterpret_cast<void**>(frames.data()),
                                  static_cast<unsigned>(frames.size()), nullptr);
    annotate_acquire(*this);
    return count;
  }

 private:
  rte_ring* ring() noexcept { return reinterpret_cast<rte_ring*>(storage_.data()); }

  alignas(rte_ring) std::array<std::byte, sizeof(rte_ring) + kSlots * sizeof(rte_mbuf*)> storage_{};
};

}  // namespace manaq::softnic
