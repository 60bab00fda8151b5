#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "manaq/handle.hpp"
#include "manaq/memory.hpp"
#include "manaq/requests.hpp"

// Keys that a work request makes valid and invalid again, with no command: a peer gets access to
// one buffer, for one transfer. Post the requests to a queue pair with a memory queue. The peer can
// invalidate a key too, with IBV_WR_SEND_WITH_INV.
namespace manaq {

namespace driver {
class FastRegion;
class MemoryWindow;
}  // namespace driver

/// A region whose pages a request chooses. One thread at a time may use it.
class FastRegion : public detail::Handle<driver::FastRegion> {
 public:
  /// For at most `max_pages` pages of 4 KiB at a time.
  FastRegion(const ProtectionDomain& domain, std::uint32_t max_pages);

  /// The request that registers `pieces` of `memory` as one range, under a new key. Pieces must
  /// meet at the edges of pages. The earlier key must have been invalidated by the time that the
  /// request runs, and the earlier registration must have completed before this is called.
  ///
  /// `memory`, which is of the same domain, stays registered until this is destroyed. Throws Error.
  [[nodiscard]] SendRequest registration(const MemoryRegion& memory,
                                         std::span<const ibv_sge> pieces, unsigned access);
  [[nodiscard]] SendRequest invalidation() const noexcept {
    return {.opcode = IBV_WR_LOCAL_INV, .remote = remote()};
  }

  /// As a MemoryRegion's, for the latest registration.
  [[nodiscard]] RemoteMemory remote(std::size_t offset = 0) const noexcept;
  [[nodiscard]] ibv_sge sge(std::size_t offset, std::uint32_t length) const noexcept {
    return {.addr = remote(offset).address, .length = length, .lkey = remote().rkey};
  }
};

/// Remote access to a part of a region that has IBV_ACCESS_MW_BIND. One thread at a time may use
/// it.
class MemoryWindow : public detail::Handle<driver::MemoryWindow> {
 public:
  /// Type 2 works only through the queue pair that bound it, and must be invalidated before it is
  /// bound again. Type 1 works in the whole domain, and cannot be invalidated: bind it to 0 bytes.
  explicit MemoryWindow(const ProtectionDomain& domain, ibv_mw_type type = IBV_MW_TYPE_2);

  /// The request that opens the window on `part`, under a new key. Post it before the next call.
  [[nodiscard]] SendRequest binding(const ibv_sge& part, unsigned access) noexcept;
  [[nodiscard]] SendRequest invalidation() const noexcept {
    return {.opcode = IBV_WR_LOCAL_INV, .remote = remote()};
  }

  /// For the latest binding.
  [[nodiscard]] RemoteMemory remote(std::size_t offset = 0) const noexcept;
};

}  // namespace manaq
