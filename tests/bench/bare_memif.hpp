#pragma once

#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <cstdint>
#include <span>
#include <string>

namespace bench {

// DPDK's memif port and nothing else, with the ring and the buffers that manaq has by default.
class BareMemif {
 public:
  // Starts the EAL on `cpu`. A client needs its server to exist. Throws std::runtime_error.
  BareMemif(const std::string& socket, bool server, unsigned cpu);

  void await_link() const;

  void allocate(std::span<rte_mbuf*> frames) const noexcept {
    while (rte_pktmbuf_alloc_bulk(pool_, frames.data(), static_cast<unsigned>(frames.size())) !=
           0) {
    }
  }

  void send(std::span<rte_mbuf*> frames) const noexcept {
    while (!frames.empty()) {
      frames = frames.subspan(
          rte_eth_tx_burst(port_, 0, frames.data(), static_cast<std::uint16_t>(frames.size())));
    }
  }

  // Waits for at least one.
  [[nodiscard]] std::span<rte_mbuf*> receive(std::span<rte_mbuf*> room) const noexcept {
    std::uint16_t count = 0;
    while (count == 0) {
      count = rte_eth_rx_burst(port_, 0, room.data(), static_cast<std::uint16_t>(room.size()));
    }
    return room.first(count);
  }

 private:
  rte_mempool* pool_ = nullptr;
  std::uint16_t port_ = 0;
};

}  // namespace bench
