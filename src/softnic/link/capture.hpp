#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>

#include "base/immovable.hpp"
#include "softnic/link/ethdev.hpp"
#include "softnic/link/frame.hpp"
#include "softnic/link/frame_pool.hpp"

struct rte_mbuf;  // NOLINT(readability-identifier-naming): DPDK's
struct rte_pcapng;

namespace manaq::softnic {

// A pcapng file. Nothing is buffered, so the file outlives a killed process. Any thread may record.
class Capture : Immovable {
 public:
  enum class Direction : std::uint8_t { in, out };

  // Frames come here without the tag of the link's `vlan`, and are recorded with it.
  Capture(const std::string& path, std::uint32_t mtu, std::uint16_t vlan = 0);

  // A failed write is logged, and ends the capture after the last whole frame. An ICRC that was
  // omitted is computed for the file.
  void record(const RxFrame& frame, Direction direction) noexcept;
  [[nodiscard]] bool has_ended() const noexcept;

 private:
  struct Close {
    void operator()(rte_pcapng* writer) const noexcept;
  };

  [[nodiscard]] rte_mbuf* block_for(const RxFrame& frame, Direction direction) const noexcept;

  std::string path_;
  std::uint32_t snap_bytes_;
  std::uint16_t vlan_;
  FramePool blocks_;  // a frame, and its block
  EthdevId interface_ = 0;
  int file_ = -1;  // the writer owns it
  off_t whole_bytes_ = 0;
  std::unique_ptr<rte_pcapng, Close> writer_;
};

}  // namespace manaq::softnic
