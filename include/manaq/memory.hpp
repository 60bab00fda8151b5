#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "manaq/device.hpp"
#include "manaq/handle.hpp"
#include "manaq/requests.hpp"

struct rte_mbuf;
struct rte_mempool;

namespace manaq {

namespace api {
class RenewableDomain;
class RenewableRegion;
}  // namespace api

/// A queue pair can use only the memory that is registered in its own domain.
class ProtectionDomain : public detail::Handle<api::RenewableDomain> {
 public:
  explicit ProtectionDomain(const Device& device);
};

/// Memory that the device may use. Once the region is destroyed, the device no longer touches it,
/// and a request that still names it fails.
class MemoryRegion : public detail::Handle<api::RenewableRegion> {
 public:
  /// Registers the caller's memory, which must outlive the region. `access` is a set of
  /// `ibv_access_flags`; local reads are always allowed.
  MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> memory, unsigned access);
  /// The same, but requests name its first byte `iova`: 0, or at the same offset in its page.
  MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> memory, unsigned access,
               std::uint64_t iova);
  /// Registers memory that the device may only read: `access` is 0 or IBV_ACCESS_REMOTE_READ.
  static MemoryRegion read_only(const ProtectionDomain& domain, std::span<const std::byte> memory,
                                unsigned access = 0);
  /// Allocates zeroed pages, of the kind that the device reaches fastest, and registers them.
  static MemoryRegion allocate(const ProtectionDomain& domain, std::size_t bytes, unsigned access);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  /// A Runtime that has found a lost device again registers its regions anew, with other keys.
  [[nodiscard]] std::uint32_t lkey() const noexcept { return keys_->lkey(); }
  [[nodiscard]] std::uint32_t rkey() const noexcept { return keys_->rkey(); }

  /// Names a part of the region in a request. The device checks the bounds.
  [[nodiscard]] ibv_sge sge(std::size_t offset, std::uint32_t length) const noexcept {
    return {.addr = iova_ + offset, .length = length, .lkey = lkey()};
  }
  /// What a peer needs to READ or WRITE at `offset`.
  [[nodiscard]] RemoteMemory remote(std::size_t offset = 0) const noexcept {
    return {.address = iova_ + offset, .rkey = rkey()};
  }

  /// Whether a window is bound to it. Destroying it then leaves the window with no access.
  [[nodiscard]] bool has_windows() const;
  /// Trades keys with another region of the device, at one instant. So a region can be replaced by
  /// one with other rights or pages, and peers need not be told. Throws Error.
  void swap_keys(MemoryRegion& other);

  /// For manaq's own use.
  friend const detail::Keys& keys_of(const MemoryRegion& region) noexcept { return *region.keys_; }

 private:
  explicit MemoryRegion(std::shared_ptr<api::RenewableRegion> region) noexcept;

  std::span<std::byte> bytes_;
  std::uint64_t iova_;
  const detail::Keys* keys_;
};

/// A DPDK mempool, registered so that its mbufs are sent and received in place. Peers get no
/// access to it. The pool must be populated, and must outlive this.
class MempoolRegion {
 public:
  MempoolRegion(const ProtectionDomain& domain, rte_mempool& pool);

  /// The data of one segment, to send. With an mbuf of another pool, the request fails.
  [[nodiscard]] ibv_sge data(const rte_mbuf& segment) const noexcept;
  /// The room after that data, to receive into; afterwards, `rte_pktmbuf_append` the `byte_len`.
  [[nodiscard]] ibv_sge tailroom(const rte_mbuf& segment) const noexcept;

 private:
  [[nodiscard]] ibv_sge sge(const std::byte* start, std::uint32_t length) const noexcept;

  std::vector<MemoryRegion> chunks_;  // by address
};

}  // namespace manaq
