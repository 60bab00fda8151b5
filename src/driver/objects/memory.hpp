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
  // `access` is a set of ibv_access_flags.
  MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> memory,
               std::uint64_t iova, unsigned access);
  MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::size_t bytes, unsigned access);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] const ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] std::uint64_t iova() const noexcept { return iova_; }
  [[nodiscard]] const DmaMemory& memory() const noexcept { return memory_; }
  [[nodiscard]] unsigned access() const noexcept { return access_; }
  [[nodiscard]] const detail::Keys& keys() const noexcept { return keys_; }

 private:
  [[nodiscard]] std::unique_ptr<ControlPlane::Key> create();

  std::shared_ptr<ProtectionDomain> domain_;
  Quota::Share share_{domain_->device().quotas().mrs};
  DmaMemory memory_;
  std::span<std::byte> bytes_;
  std::uint64_t iova_;
  unsigned access_;
  detail::Keys keys_;
  std::unique_ptr<ControlPlane::Key> key_ = create();
};

// Throws Error unless a region of this size and access can exist.
void check_registration(const Limits& limits, std::size_t bytes, unsigned access);

}  // namespace manaq::driver
