#include "bus/vfio_user/vfio_user_bus.hpp"

#include <linux/pci_regs.h>
#include <linux/vfio.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/fail.hpp"
#include "bus/address_allocator.hpp"
#include "bus/link_proxy.hpp"
#include "bus/vfio_user/client.hpp"
#include "bus/vfio_user/shared_memory.hpp"

namespace manaq::bus::vfio_user {
namespace {

constexpr std::uint32_t kBar0 = VFIO_PCI_BAR0_REGION_INDEX;
constexpr std::uint32_t kConfig = VFIO_PCI_CONFIG_REGION_INDEX;
constexpr std::uint32_t kMaxVectors = 16;
// Address 0 and its neighbours stay unmapped, to catch slips.
constexpr Extent kAddresses{std::uint64_t{1} << 32, std::uint64_t{1} << 47};

template <class Value>
void post_write(Client& client, std::uint32_t region, std::uint64_t offset, Value value) noexcept {
  client.post(Command::region_write,
              {bytes_of(RegionAccess{offset, region, sizeof value}), bytes_of(value)});
}

// The system call orders the stores to the ring before the doorbell.
class Doorbells final : public RelayedPage {
 public:
  Doorbells(Client& client, std::uint64_t start) noexcept : client_(client), start_(start) {}
  void ring(std::uint32_t offset, std::uint64_t value) noexcept override {
    post_write(client_, kBar0, start_ + offset, value);
  }

 private:
  Client& client_;
  std::uint64_t start_;
};

class VfioUserBus final : public Bus {
 public:
  explicit VfioUserBus(const Target& target);
  ~VfioUserBus() override { reset(); }

  [[nodiscard]] std::uint64_t bar_bytes() const noexcept override { return bar_bytes_; }
  [[nodiscard]] std::uint32_t read32(std::uint64_t offset) noexcept override;
  void write32(std::uint64_t offset, std::uint32_t value) noexcept override {
    post_write(client_, kBar0, offset, value);
  }
  [[nodiscard]] DoorbellPage doorbell_page(std::uint64_t offset) override;
  [[nodiscard]] Pages allocate(std::size_t bytes) override { return shared_.allocate(bytes); }
  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override;
  void relocate(std::span<std::byte> pages,
                const std::function<std::byte*()>& move) noexcept override {
    private_.relocate(pages, move);
  }
  [[nodiscard]] std::uint32_t vectors() const noexcept override { return vectors_; }
  [[nodiscard]] const EventFd& interrupt(std::uint32_t vector) override {
    return interrupts_.at(vector);
  }
  void reset() noexcept override;
  [[nodiscard]] LocalLink* local_link() noexcept override { return link_ ? &*link_ : nullptr; }
  [[nodiscard]] const EventFd* removal() const noexcept override { return &removal_; }

 private:
  class Mapping;

  template <class Info>
  Info ask(Command command, const Info& request) {
    const Message reply = client_.call("query the device", command, {bytes_of(request)});
    return reply.body<Info>();
  }
  [[nodiscard]] std::uint32_t read_word(std::uint32_t region, std::uint64_t offset);
  void require_identity(const Target& target);
  void route_interrupts();
  void insist(const char* action, Command command, const Payload& payload = {}) noexcept;
  void stop_dma() noexcept { insist("reset the device", Command::reset); }
  void on_loss(bool server_has_stopped) noexcept;

  std::array<EventFd, kMaxVectors> interrupts_;
  EventFd removal_;
  AddressAllocator addresses_{kAddresses};
  SharedMemory shared_;
  PrivateMemory private_;
  Client client_;
  std::optional<LinkProxy> link_;
  std::uint64_t bar_bytes_ = 0;
  std::uint32_t vectors_ = 0;
  std::mutex mutex_;
  std::map<std::uint64_t, Doorbells> doorbells_;
};

class VfioUserBus::Mapping final : public DmaMapping {
 public:
  Mapping(VfioUserBus& bus, std::span<std::byte> pages, DmaAccess access)
      : bus_(bus), range_(bus.addresses_, pages) {
    const std::optional<SharedMemory::Place> shared = bus.shared_.find(pages);
    const DmaMap request{
        .flags = VFIO_DMA_MAP_FLAG_READ |
                 (access == DmaAccess::read_write ? std::uint32_t{VFIO_DMA_MAP_FLAG_WRITE} : 0),
        .file_offset = shared ? shared->offset : 0,
        .address = range_.extent().address,
        .bytes = pages.size()};
    const int file = shared ? shared->file->descriptor().get() : -1;
    bus.client_.call("map memory for DMA", Command::dma_map,
                     {.body = bytes_of(request), .descriptors = {&file, shared ? 1U : 0U}});
    if (!shared) bus.private_.add(request.address, pages, access);
  }

  ~Mapping() override {
    const DmaUnmap request{.address = range_.extent().address, .bytes = range_.extent().bytes};
    bus_.insist("unmap DMA memory", Command::dma_unmap, {bytes_of(request)});
    bus_.private_.remove(request.address);
  }

  [[nodiscard]] std::span<const Extent> extents() const noexcept override {
    return {&range_.extent(), 1};
  }

 private:
  VfioUserBus& bus_;
  AddressAllocator::Range range_;
};

VfioUserBus::VfioUserBus(const Target& target)
    : client_(target.socket, target.timeout, private_, [this](bool stopped) { on_loss(stopped); }) {
  require_identity(target);
  if (Message& greeting = client_.greeting(); Version::decode(greeting.payload).host_link)
    link_.emplace(std::move(greeting.descriptors), target.timeout);
  bar_bytes_ = ask(Command::region_info, RegionInfo{.index = kBar0}).bytes;
  stop_dma();
  post_write<std::uint16_t>(client_, kConfig, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
  route_interrupts();
}

void VfioUserBus::require_identity(const Target& target) {
  const bool is_pci = (ask(Command::device_info, DeviceInfo{}).flags & VFIO_DEVICE_FLAGS_PCI) != 0;
  const std::uint32_t ids = is_pci ? read_word(kConfig, PCI_VENDOR_ID) : 0;
  if (ids == (std::uint32_t{target.device} << 16 | target.vendor)) return;
  throw Error(std::errc::no_such_device,
              {.action = fmt::format("open the device at {}", target.socket),
               .cause = fmt::format("it is {:04x}:{:04x}, not MANA ({:04x}:{:04x})", ids & 0xFFFF,
                                    ids >> 16, target.vendor, target.device),
               .remedy = "give the socket of a manaq-softnic"});
}

void VfioUserBus::route_interrupts() {
  constexpr std::uint32_t kMsix = VFIO_PCI_MSIX_IRQ_INDEX;
  vectors_ = std::clamp(ask(Command::irq_info, IrqInfo{.index = kMsix}).count, 1U, kMaxVectors);
  // One at a time, which every server takes.
  for (std::uint32_t vector = 0; vector < vectors_; ++vector) {
    const SetIrqs request{.flags = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD,
                          .index = kMsix,
                          .start = vector,
                          .count = 1};
    const int eventfd = interrupts_[vector].get();
    client_.call("route an interrupt", Command::set_irqs,
                 {.body = bytes_of(request), .descriptors = {&eventfd, 1}});
  }
}

std::uint32_t VfioUserBus::read_word(std::uint32_t region, std::uint64_t offset) {
  const RegionAccess access{offset, region, sizeof(std::uint32_t)};
  return client_.call("read a register", Command::region_read, {bytes_of(access)})
      .body<std::uint32_t>(sizeof access);
}

std::uint32_t VfioUserBus::read32(std::uint64_t offset) noexcept {
  try {
    return read_word(kBar0, offset);
  } catch (const std::exception& failure) {
    client_.give_up(failure.what());
    return ~std::uint32_t{0};
  }
}

DoorbellPage VfioUserBus::doorbell_page(std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  return DoorbellPage(doorbells_.try_emplace(offset, client_, offset).first->second);
}

std::unique_ptr<DmaMapping> VfioUserBus::map(std::span<std::byte> pages, DmaAccess access) {
  populate(pages, access == DmaAccess::read_write);
  return std::make_unique<Mapping>(*this, pages, access);
}

void VfioUserBus::reset() noexcept {
  stop_dma();
  client_.close();
}

// For what takes memory away from the device: a server that does not comply loses all of it.
void VfioUserBus::insist(const char* action, Command command, const Payload& payload) noexcept {
  try {
    client_.call(action, command, payload);
  } catch (const std::exception& failure) {
    client_.give_up(failure.what());
  }
}

void VfioUserBus::on_loss(bool server_has_stopped) noexcept {
  server_has_stopped ? shared_.pass_on() : shared_.withdraw();
  removal_.signal();
  for (const EventFd& interrupt : interrupts_) interrupt.signal();
}

}  // namespace

std::unique_ptr<Bus> open_bus(const Target& target) {
  return std::make_unique<VfioUserBus>(target);
}

}  // namespace manaq::bus::vfio_user
