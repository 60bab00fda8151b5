#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace manaq::softnic {

// The function's PCI configuration space, as it is after a reset: a header, MSI-X, and PCI Express
// with function-level reset.
class ConfigSpace {
 public:
  static constexpr std::size_t kBytes = 4096;
  // The MSI-X table has a BAR of its own, so that a hypervisor can emulate all of it.
  static constexpr std::uint32_t kMsixBar = 2;
  static constexpr std::uint32_t kMsixBarBytes = 4096;
  static constexpr std::uint32_t kPendingBitsOffset = 2048;

  explicit ConfigSpace(std::uint64_t bar0_bytes) noexcept;

  // The caller keeps within kBytes.
  void read(std::size_t offset, std::span<std::byte> to) const noexcept;
  void write(std::size_t offset, std::span<const std::byte> from) noexcept;

  [[nodiscard]] bool is_bus_master() const noexcept;
  [[nodiscard]] bool reset_requested() const noexcept;

 private:
  template <class Register>
  void define(std::size_t offset, Register value, Register writable = 0) noexcept;

  std::array<std::byte, kBytes> values_{};
  std::array<std::byte, kBytes> writable_{};
};

}  // namespace manaq::softnic
