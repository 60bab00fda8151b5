#include "softnic/server/config_space.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "hw/registers.hpp"
#include "softnic/traits.hpp"

namespace manaq::softnic {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr uint8_t kMsix = 0x40;
constexpr uint8_t kExpress = 0x50;
constexpr uint32_t kEthernetClass = 0x020000;
constexpr uint16_t kExpressVersion = 2;

static_assert(kVectors * PCI_MSIX_ENTRY_SIZE <= ConfigSpace::kPendingBitsOffset);

}  // namespace

template <class Register>
void ConfigSpace::define(std::size_t offset, Register value, Register writable) noexcept {
  store(&values_[offset], value);
  store(&writable_[offset], writable);
}

ConfigSpace::ConfigSpace(uint64_t bar0_bytes) noexcept {
  define<uint16_t>(PCI_VENDOR_ID, hw::kPciVendor);
  define<uint16_t>(PCI_DEVICE_ID, hw::kPciDevice);
  define<uint16_t>(PCI_COMMAND, 0,
                   PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY | PCI_COMMAND_SERR |
                       PCI_COMMAND_INTX_DISABLE);
  define<uint16_t>(PCI_STATUS, PCI_STATUS_CAP_LIST);
  define<uint32_t>(PCI_CLASS_REVISION, kEthernetClass << 8);
  define<uint8_t>(PCI_CACHE_LINE_SIZE, 0, 0xFF);
  define<uint64_t>(PCI_BASE_ADDRESS_0, PCI_BASE_ADDRESS_MEM_TYPE_64, ~(bar0_bytes - 1));
  define<uint32_t>(PCI_BASE_ADDRESS_0 + kMsixBar * sizeof(uint32_t), 0, ~(kMsixBarBytes - 1));
  define<uint16_t>(PCI_SUBSYSTEM_VENDOR_ID, hw::kPciVendor);
  define<uint16_t>(PCI_SUBSYSTEM_ID, hw::kPciDevice);
  define<uint8_t>(PCI_CAPABILITY_LIST, kMsix);
  define<uint8_t>(PCI_INTERRUPT_LINE, 0, 0xFF);

  define<uint8_t>(kMsix + PCI_CAP_LIST_ID, PCI_CAP_ID_MSIX);
  define<uint8_t>(kMsix + PCI_CAP_LIST_NEXT, kExpress);
  define<uint16_t>(kMsix + PCI_MSIX_FLAGS, kVectors - 1,
                   PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
  define<uint32_t>(kMsix + PCI_MSIX_TABLE, kMsixBar);
  define<uint32_t>(kMsix + PCI_MSIX_PBA, kPendingBitsOffset | kMsixBar);

  define<uint8_t>(kExpress + PCI_CAP_LIST_ID, PCI_CAP_ID_EXP);
  define<uint16_t>(kExpress + PCI_EXP_FLAGS, kExpressVersion | PCI_EXP_TYPE_ENDPOINT << 4);
  define<uint32_t>(kExpress + PCI_EXP_DEVCAP, PCI_EXP_DEVCAP_FLR | PCI_EXP_DEVCAP_RBER);
  define<uint16_t>(kExpress + PCI_EXP_DEVCTL, PCI_EXP_DEVCTL_READRQ_512B, 0xFFFF);
}

void ConfigSpace::read(std::size_t offset, std::span<std::byte> to) const noexcept {
  std::ranges::copy(std::span(values_).subspan(offset, to.size()), to.begin());
}

void ConfigSpace::write(std::size_t offset, std::span<const std::byte> from) noexcept {
  for (const std::byte value : from) {
    values_[offset] = (values_[offset] & ~writable_[offset]) | (value & writable_[offset]);
    ++offset;
  }
}

bool ConfigSpace::is_bus_master() const noexcept {
  return (load<uint16_t>(&values_[PCI_COMMAND]) & PCI_COMMAND_MASTER) != 0;
}

bool ConfigSpace::reset_requested() const noexcept {
  return (load<uint16_t>(&values_[kExpress + PCI_EXP_DEVCTL]) & PCI_EXP_DEVCTL_BCR_FLR) != 0;
}

}  // namespace manaq::softnic
