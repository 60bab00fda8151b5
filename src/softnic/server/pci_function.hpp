#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/device/function.hpp"
#include "softnic/server/config_space.hpp"
#include "softnic/server/interrupts.hpp"

namespace manaq::softnic {

// The adapter as a PCI function with VFIO's regions, for one thread.
//
// While bus mastering is off it stands still: it drops writes to BAR0, which all lead to DMA, and
// leaves its queues and the port alone.
class PciFunction : Immovable {
 public:
  explicit PciFunction(const Config& config);

  // 0 for a region that it does not have.
  [[nodiscard]] static std::uint64_t region_bytes(std::uint32_t region) noexcept;
  // Both throw RequestError.
  void read(std::uint32_t region, std::uint64_t offset, std::span<std::byte> to);
  void write(std::uint32_t region, std::uint64_t offset, std::span<const std::byte> from);

  // Keeps the DMA mappings and the interrupts' routes.
  void reset() noexcept;
  Activity serve() noexcept;

  [[nodiscard]] Function& function() noexcept { return function_; }
  [[nodiscard]] Interrupts& interrupts() noexcept { return interrupts_; }

 private:
  [[nodiscard]] std::uint32_t read_word(std::uint32_t bar, std::uint64_t offset) noexcept;
  void write_config(std::uint64_t offset, std::span<const std::byte> from) noexcept;
  void write_bar0(std::uint64_t offset, std::span<const std::byte> from);

  ConfigSpace config_{Function::kBarBytes};
  Interrupts interrupts_;
  Function function_;
  bool driven_ = false;  // since the last reset, so that it may have queues
  bool rung_ = false;    // since the last `serve`
};

}  // namespace manaq::softnic
