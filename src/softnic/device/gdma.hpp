#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "base/immovable.hpp"
#include "hw/gdma_commands.hpp"
#include "softnic/device/message.hpp"
#include "softnic/device/objects.hpp"
#include "softnic/engine/pages.hpp"

namespace manaq::softnic {

inline constexpr hw::DeviceId kEthernetDevice{hw::DeviceType::ethernet, 1};
inline constexpr hw::DeviceId kRnicDevice{hw::DeviceType::rnic, 1};

// The key of the hardware channel's and the Ethernet device's SGEs, which hold bus addresses.
inline constexpr std::uint32_t kBusAddressKey = 0x00'D0A0;

// The commands of the function as a whole, and the objects that they create.
class Gdma : Immovable {
 public:
  Gdma(Adapter& adapter, DoorbellPages& pages, const Interrupt& interrupt,
       std::shared_ptr<EventQueue> channel_events);

  void execute(Message& message);

  // All of these throw CommandError.
  void require_registered(hw::DeviceId device) const;
  [[nodiscard]] const std::shared_ptr<ProtectionDomain>& domain(hw::PdHandle handle) const {
    return domains_[handle];
  }
  [[nodiscard]] const std::shared_ptr<EventQueue>& event_queue(hw::QueueId id) const;
  // Opens a region as a ring. Once nothing can fail any more, the command takes the region over.
  [[nodiscard]] RingMemory ring(hw::RegionHandle handle, std::uint64_t max_bytes,
                                DmaAccess access) const;
  [[nodiscard]] const std::shared_ptr<DmaRegion>& unused_region(hw::RegionHandle handle) const;
  void take_over(hw::RegionHandle handle) noexcept { regions_.forget(handle); }

  void ring_event_queue(hw::DoorbellPageId page, std::uint64_t value) const noexcept;
  // `flag` is one of VerifyVersion's driver flags.
  [[nodiscard]] bool driver_has(std::uint64_t flag) const noexcept {
    return (driver_flags_ & flag) != 0;
  }
  [[nodiscard]] std::size_t objects() const noexcept;

  hw::VerifyVersion::Response run(const hw::VerifyVersion& request);
  [[nodiscard]] hw::QueryResources::Response run(const hw::QueryResources& request) const;
  [[nodiscard]] static hw::QueryTimeout::Response run(const hw::QueryTimeout& request);
  [[nodiscard]] hw::ListDevices::Response run(const hw::ListDevices& request) const;
  hw::RegisterDevice::Response run(const hw::RegisterDevice& request);
  void run(const hw::DeregisterDevice& request);
  void run(const hw::GenerateTestEvent& request) const;
  hw::CreateQueue::Response run(const hw::CreateQueue& request);
  void run(const hw::DisableQueue& request);
  hw::AllocateResources::Response run(const hw::AllocateResources& request);
  void run(const hw::FreeResources& request);
  // gdma_memory.cpp
  hw::CreateRegion::Response run(const hw::CreateRegion& request, const Message& message);
  hw::AddPages::Response run(const hw::AddPages& request, const Message& message);
  void run(const hw::DestroyRegion& request);
  hw::CreatePd::Response run(const hw::CreatePd& request);
  void run(const hw::DestroyPd& request);
  hw::CreateMr::Response run(const hw::CreateMr& request);
  void run(const hw::DestroyMr& request);
  void run(const hw::extension::SwapKeys& request);
  hw::extension::CountWindows::Response run(const hw::extension::CountWindows& request);

 private:
  void free_page(hw::DoorbellPageId page);

  Adapter& adapter_;
  DoorbellPages& pages_;
  const Interrupt& interrupt_;
  std::uint64_t driver_flags_ = 0;
  std::map<hw::DeviceType, hw::DoorbellPageId> registered_;
  std::map<hw::QueueId, std::shared_ptr<EventQueue>> event_queues_;
  Objects<hw::RegionHandle, DmaRegion> regions_{"DMA region", 4096, 1};
  Objects<hw::PdHandle, ProtectionDomain> domains_{"protection domain", kMaxPds, 2};
  // The driver's limit leaves out the one of each domain that covers bus addresses.
  Objects<hw::MrHandle, MemoryRegion> memory_{"memory region", kMaxMrs + 4096, 3};
};

inline constexpr hw::QueueId kChannelEq{1};

}  // namespace manaq::softnic
