#include "softnic/server/pci_function.hpp"

#include <linux/vfio.h>

#include <bit>
#include <random>
#include <utility>

#include "base/log.hpp"
#include "softnic/server/request_error.hpp"

namespace manaq::softnic {
namespace {

static_assert(std::has_single_bit(Function::kBarBytes));

constexpr std::size_t kWordBytes = sizeof(std::uint32_t);

void require_inside(std::uint32_t region, std::uint64_t offset, std::size_t bytes) {
  const std::uint64_t size = PciFunction::region_bytes(region);
  deny_unless(offset < size && bytes <= size - offset, "the access is outside the region");
}

}  // namespace

PciFunction::PciFunction(const Config& config)
    : function_(config, {.traits = traits_of(config.adapter.profile),
                         .threading = Threading::single,
                         .interrupt = [this](std::uint32_t vector) { interrupts_.raise(vector); },
                         .seed = std::random_device()()}) {}

std::uint64_t PciFunction::region_bytes(std::uint32_t region) noexcept {
  switch (region) {
    case VFIO_PCI_BAR0_REGION_INDEX: return Function::kBarBytes;
    case ConfigSpace::kMsixBar: return ConfigSpace::kMsixBarBytes;
    case VFIO_PCI_CONFIG_REGION_INDEX: return ConfigSpace::kBytes;
    default: return 0;
  }
}

void PciFunction::read(std::uint32_t region, std::uint64_t offset, std::span<std::byte> to) {
  require_inside(region, offset, to.size());
  if (region == VFIO_PCI_CONFIG_REGION_INDEX) return config_.read(offset, to);
  for (std::byte& byte : to) {
    const std::uint32_t word = read_word(region, round_down(offset, kWordBytes));
    byte = bytes_of(word)[offset++ % kWordBytes];
  }
}

// As with the kernel's VFIO, the MSI-X table is the client's to emulate.
std::uint32_t PciFunction::read_word(std::uint32_t bar, std::uint64_t offset) noexcept {
  if (bar == VFIO_PCI_BAR0_REGION_INDEX) return function_.read32(offset);
  return offset == ConfigSpace::kPendingBitsOffset ? interrupts_.pending() : 0;
}

void PciFunction::write(std::uint32_t region, std::uint64_t offset,
                        std::span<const std::byte> from) {
  require_inside(region, offset, from.size());
  if (region == VFIO_PCI_CONFIG_REGION_INDEX) write_config(offset, from);
  if (region == VFIO_PCI_BAR0_REGION_INDEX && config_.is_bus_master()) write_bar0(offset, from);
}

void PciFunction::write_config(std::uint64_t offset, std::span<const std::byte> from) noexcept {
  config_.write(offset, from);
  if (config_.reset_requested()) reset();
  interrupts_.allow(config_.is_bus_master());
  function_.halt(driven_ && !config_.is_bus_master());
}

void PciFunction::write_bar0(std::uint64_t offset, std::span<const std::byte> from) {
  driven_ = true;
  if (offset < Function::kDoorbellsOffset) {
    deny_unless((offset | from.size()) % kWordBytes == 0, "registers take whole 32-bit words");
    for (std::size_t at = 0; at < from.size(); at += kWordBytes) {
      function_.write32(offset + at, load<std::uint32_t>(&from[at]));
    }
    return;
  }
  deny_unless(from.size() == sizeof(std::uint64_t) && offset % sizeof(std::uint64_t) == 0,
              "a doorbell takes one 64-bit word");
  const auto at = static_cast<std::uint32_t>(offset - Function::kDoorbellsOffset);
  function_.ring(static_cast<hw::DoorbellPageId>(at / kPageBytes), at % kPageBytes,
                 load<std::uint64_t>(from.data()));
  rung_ = true;
}

void PciFunction::reset() noexcept {
  log::debug("the function is reset");
  interrupts_.allow(false);
  function_.reset();
  interrupts_.forget_pending();
  config_ = ConfigSpace(Function::kBarBytes);
  driven_ = false;
  function_.halt(false);
}

Activity PciFunction::serve() noexcept {
  const Activity activity = function_.serve();
  return std::exchange(rung_, false) ? Activity::busy : activity;
}

}  // namespace manaq::softnic
