#include "bus/vfio/vfio_bus.hpp"

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <limits>
#include <thread>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "bus/vfio/iommu_dma.hpp"
#include "bus/vfio/physical_dma.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {
namespace {

// What cannot be read is all ones, as on the bus itself.
template <class Word>
Word read_word(const Descriptor& file, std::uint64_t position) noexcept {
  Word word = 0;
  const bool read = pread(file.get(), &word, sizeof word, static_cast<off_t>(position)) > 0;
  return read ? word : std::numeric_limits<Word>::max();
}

template <class Word>
void write_word(const Descriptor& file, std::uint64_t position, Word word) noexcept {
  if (pwrite(file.get(), &word, sizeof word, static_cast<off_t>(position)) > 0) return;
  log::debug("vfio: a write at {:#x} is lost: errno {}", position, errno);
}

void require_suitable_kernel() {
  const std::string action = "use VFIO";
  if (const long bytes = sysconf(_SC_PAGESIZE); std::cmp_not_equal(bytes, kPageBytes)) {
    throw Error(std::errc::operation_not_supported,
                {.action = action,
                 .cause = fmt::format("the kernel's pages have {} bytes", bytes),
                 .remedy = "boot a kernel with pages of 4 KiB"});
  }
  // Such a kernel also keeps pinned pages with the parent of a fork.
  if (madvise(nullptr, 0, MADV_POPULATE_WRITE) != 0) {
    throw Error(std::errc::operation_not_supported,
                {.action = action,
                 .cause = "this kernel cannot safely pin copy-on-write memory",
                 .remedy = "boot Linux 5.14 or later"});
  }
}

std::unique_ptr<Dma> make_dma(const IommuGroup& group, int container) {
  require_suitable_kernel();
  if (group.has_iommu) return std::make_unique<IommuDma>(container);
  return std::make_unique<PhysicalDma>();
}

bool map_blank(std::span<std::byte> pages) noexcept {
  return mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

// Returns 0, or -1 with errno, or how many vectors the kernel could give instead.
int set_interrupts(const Descriptor& device, std::uint32_t kind,
                   std::span<const EventFd> interrupts) {
  std::vector<std::byte> request(sizeof(vfio_irq_set) + interrupts.size() * sizeof(int));
  vfio_irq_set head{};
  head.argsz = static_cast<std::uint32_t>(request.size());
  head.flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
  head.index = kind;
  head.count = static_cast<std::uint32_t>(interrupts.size());
  store(request.data(), head);
  for (std::size_t i = 0; i < interrupts.size(); ++i) {
    store(&request[sizeof head + i * sizeof(int)], interrupts[i].get());
  }
  return ioctl(device.get(), VFIO_DEVICE_SET_IRQS, request.data());
}

}  // namespace

VfioBus::VfioBus(std::string_view address, PciIds ids)
    : VfioBus(Survey(ids, Pins::available()).require(address)) {}

// If this throws, closing the device makes the kernel turn bus mastering off.
VfioBus::VfioBus(const Survey::Ready& function)
    : address_(function.address),
      group_(function.group),
      dma_(make_dma(function.group, group_.container())),
      device_(group_.open_device(address_)),
      config_(query_region(VFIO_PCI_CONFIG_REGION_INDEX)),
      bar_(query_region(VFIO_PCI_BAR0_REGION_INDEX)),
      command_(read_command()) {
  log::debug("vfio: {} through {}: BAR0 of {} bytes, command register {:#06x}", address_,
             function.group.node(), bar_.bytes, command_);
  if (!set_bus_master(true)) {
    throw Error(std::errc::no_such_device,
                {.action = "turn on bus mastering for " + address_,
                 .cause = fmt::format("its command register reads {:#06x}", read_command()),
                 .remedy = "see whether `dmesg` says that the device is gone"});
  }
  route_interrupts();
  route_removal();
}

// The kernel would do this too, but only once a forked child has also closed the device.
VfioBus::~VfioBus() { reset(); }

VfioBus::Region VfioBus::query_region(std::uint32_t index) const {
  vfio_region_info info{};
  info.argsz = sizeof info;
  info.index = index;
  if (ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info) != 0) {
    fail_in_kernel(fmt::format("query region {} of {}", index, address_));
  }
  return {.start = info.offset, .bytes = info.size};
}

// Registers are off the hot path, and go through the kernel: it orders them against DMA memory, and
// answers with an error where a load would fault.
std::uint32_t VfioBus::read32(std::uint64_t offset) noexcept {
  const std::scoped_lock lock(mutex_);
  return read_word<std::uint32_t>(device_, bar_.start + offset);
}

void VfioBus::write32(std::uint64_t offset, std::uint32_t value) noexcept {
  const std::scoped_lock lock(mutex_);
  write_word(device_, bar_.start + offset, value);
}

// One page at a time, since the kernel may withhold others of the BAR, such as the MSI-X table's.
DoorbellPage VfioBus::doorbell_page(std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  Pages& page = doorbells_[offset];
  if (page.bytes().empty()) {
    const std::string action = fmt::format("map the doorbells at {:#x} in BAR0", offset);
    require_open(action);
    void* start = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, device_.get(),
                       static_cast<off_t>(bar_.start + offset));
    if (start == MAP_FAILED) fail_in_kernel(action);
    page = Pages({static_cast<std::byte*>(start), kPageBytes});
  }
  return DoorbellPage(page.bytes().data());
}

// Huge pages give the device and the IOMMU less to look up, but nothing depends on them.
Pages VfioBus::allocate(std::size_t bytes) {
  if (bytes % kHugePageBytes != 0) return Pages::anonymous(bytes);
  constexpr int kHuge = MAP_HUGETLB | std::countr_zero(kHugePageBytes) << MAP_HUGE_SHIFT;
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | kHuge, -1, 0);
  if (start == MAP_FAILED) return Pages::anonymous(bytes);
  // Or a fork would need as many again, for the child's copies of pinned pages.
  madvise(start, bytes, MADV_DONTFORK);
  return Pages({static_cast<std::byte*>(start), bytes});
}

std::unique_ptr<DmaMapping> VfioBus::map(std::span<std::byte> pages, DmaAccess access) {
  {
    const std::scoped_lock lock(mutex_);
    require_open(mapping_of(pages));
  }
  return dma_->map(pages, access);
}

// The caller holds `mutex_`.
void VfioBus::require_open(const std::string& action) const {
  if (device_) return;
  throw Error(std::errc::no_such_device,
              {.action = action,
               .cause = "the device is lost",
               .remedy = "destroy all that was made from it, and open it again"});
}

std::uint16_t VfioBus::read_command() const noexcept {
  return read_word<std::uint16_t>(device_, config_.start + PCI_COMMAND);
}

// The answer to the read also pushes the function's earlier writes to memory ahead of it.
bool VfioBus::set_bus_master(bool on) const noexcept {
  const unsigned master = on ? PCI_COMMAND_MASTER : 0;
  const unsigned command = (command_ & ~PCI_COMMAND_MASTER) | PCI_COMMAND_MEMORY | master;
  write_word(device_, config_.start + PCI_COMMAND, static_cast<std::uint16_t>(command));
  const std::uint16_t now = read_command();
  const bool gone = now == std::numeric_limits<std::uint16_t>::max();
  return gone ? !on : (now & PCI_COMMAND_MASTER) == master;
}

void VfioBus::reset_function() const noexcept {
  using namespace std::chrono_literals;
  // EAGAIN means that someone holds the kernel's lock on the device. A removal does so to its end.
  for (int attempts_left = 100; ioctl(device_.get(), VFIO_DEVICE_RESET) != 0; --attempts_left) {
    if (errno != EAGAIN || attempts_left == 0 || removal_.wait(0ms)) {
      log::info("vfio: the kernel cannot reset {}: errno {}", address_, errno);
      return;
    }
    std::this_thread::sleep_for(10ms);
  }
  log::debug("vfio: {} is reset", address_);
}

void VfioBus::reset() noexcept {
  const std::scoped_lock lock(mutex_);
  if (!device_) return;
  // Their mappings hold the device's file open, and other threads may still ring.
  for (const auto& [offset, page] : doorbells_) {
    if (!page.bytes().empty() && !map_blank(page.bytes()))
      log::warning("{} stays in use until it is closed: errno {}", address_, errno);
  }
  // First, since a reset may fail, and the kernel restores the command register after one.
  const bool stopped = set_bus_master(false);
  reset_function();
  if (!stopped && !set_bus_master(false))
    log::warning("{} refuses to turn bus mastering off, and may still write to memory", address_);
  dma_->detach();
  device_ = {};
  group_.close();
}

void VfioBus::route_interrupts() {
  const std::string action = "route the MSI-X interrupts of " + address_;
  vfio_irq_info info{};
  info.argsz = sizeof info;
  info.index = VFIO_PCI_MSIX_IRQ_INDEX;
  if (ioctl(device_.get(), VFIO_DEVICE_GET_IRQ_INFO, &info) != 0) fail_in_kernel(action);
  if (info.count == 0) {
    throw Error(std::errc::operation_not_supported, {.action = action, .cause = "it has none"});
  }
  // One for each lcore and one for the device; older kernels cannot add any later.
  interrupts_.resize(std::min(info.count, std::thread::hardware_concurrency() + 1));
  while (const int offered = set_interrupts(device_, VFIO_PCI_MSIX_IRQ_INDEX, interrupts_)) {
    if (offered < 0 || std::cmp_greater_equal(offered, interrupts_.size())) fail_in_kernel(action);
    interrupts_.resize(offered);
  }
  log::debug("vfio: {} of {} MSI-X vectors are routed", interrupts_.size(), info.count);
}

void VfioBus::route_removal() {
  if (set_interrupts(device_, VFIO_PCI_REQ_IRQ_INDEX, {&removal_, 1}) != 0)
    fail_in_kernel("hear of the removal of " + address_);
}

}  // namespace manaq::bus::vfio
