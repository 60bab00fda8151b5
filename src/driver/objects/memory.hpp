#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "base/immovable.hpp"
#include "driver/objects/device.hpp"

namespace manaq::driver {

class ProtectionDomain : Immovable {
 public:
  explicit ProtectionDomain(std::shared_ptr<Device> device);

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] const ControlPlane::Pd& created() const noexcept { return *created_; }

  // A local key for every bus address, under which UD sends name their address vectors.
  // It exists from the first call on.
  [[nodiscard]] std::uint32_t bus_address_key();

 private:
  std::shared_ptr<Device> device_;
  Quota::Share share_;
  std::unique_ptr<ControlPlane::Pd> created_;
  std::mutex mutex_;
  std::unique_ptr<ControlPlane::Key> bus_addresses_;
};

class MemoryRegion : Immovable {
 public:
  struct Terms {
    // The caller's memory. These two throw Error unless such a region can exist.
    [[nodiscard]] static Terms of(const Limits& limits, std::span<std::byte> memory,
                                  std::uint64_t iova, unsigned access);
    [[nodiscard]] static Terms allocate(const Device& device, std::size_t bytes, unsigned access);

    std::shared_ptr<const bus::Pages> owned;
    std::span<std::byte> bytes;
    std::uint64_t iova;
    unsigned access;  // a set of ibv_access_flags
  };

  MemoryRegion(std::shared_ptr<ProtectionDomain> domain, Terms terms);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return terms_.bytes; }
  [[nodiscard]] const ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] std::uint64_t iova() const noexcept { return terms_.iova; }
  [[nodiscard]] const DmaMemory& memory() const noexcept { return memory_; }
  [[nodiscard]] unsigned access() const noexcept { return terms_.access; }
  [[nodiscard]] std::uint32_t lkey() const noexcept { return key_->lkey; }
  [[nodiscard]] std::uint32_t rkey() const noexcept { return key_->rkey; }
  [[nodiscard]] bool has_windows() const;
  void swap_keys(MemoryRegion& other);

 private:
  std::shared_ptr<ProtectionDomain> domain_;
  Quota::Share share_{domain_->device().quotas().mrs};
  Terms terms_;
  DmaMemory memory_;
  std::unique_ptr<ControlPlane::Key> key_;
};

// Throws Error unless a region of this size and access can exist.
void check_registration(const Limits& limits, std::size_t bytes, unsigned access);

}  // namespace manaq::driver
