#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "bus/bus.hpp"
#include "bus/vfio/dma.hpp"
#include "bus/vfio/group.hpp"
#include "bus/vfio/survey.hpp"

namespace manaq::bus::vfio {

// A PCI function that is bound to the kernel's vfio-pci.
//
// Other threads may use it during and after a reset. The kernel unmaps the doorbells for a reset,
// holds a thread that touches one until that is over, and sends SIGBUS only if the function's
// memory is then disabled: so this never disables it.
class VfioBus final : public Bus {
 public:
  // Resets the function, which must have these ids. The EAL has been started. Throws Error.
  VfioBus(std::string_view address, PciIds ids);
  ~VfioBus() override;

  [[nodiscard]] std::uint64_t bar_bytes() const noexcept override { return bar_.bytes; }
  [[nodiscard]] std::uint32_t read32(std::uint64_t offset) noexcept override;
  void write32(std::uint64_t offset, std::uint32_t value) noexcept override;
  [[nodiscard]] DoorbellPage doorbell_page(std::uint64_t offset) override;

  [[nodiscard]] Pages allocate(std::size_t bytes) override;
  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override {
    return dma_->map(pages, access);
  }

  [[nodiscard]] std::uint32_t vectors() const noexcept override {
    return static_cast<std::uint32_t>(interrupts_.size());
  }
  [[nodiscard]] const EventFd& interrupt(std::uint32_t vector) override {
    return interrupts_.at(vector);
  }

  // Bus mastering stays off from then on.
  void reset() noexcept override;

 private:
  // A part of the device's file.
  struct Region {
    std::uint64_t start;
    std::uint64_t bytes;
  };

  explicit VfioBus(const Survey::Ready& function);

  [[nodiscard]] Region query_region(std::uint32_t index) const;
  [[nodiscard]] std::uint16_t read_command() const noexcept;
  // Returns whether the function reads back as asked.
  [[nodiscard]] bool set_bus_master(bool on) const noexcept;
  void reset_function() const noexcept;
  void route_interrupts();

  std::string address_;
  Group group_;
  std::unique_ptr<Dma> dma_;
  std::vector<EventFd> interrupts_;
  Descriptor device_;
  Region config_;
  Region bar_;
  std::uint16_t command_;  // as it was at first
  std::mutex mutex_;
  std::map<std::uint64_t, Pages> doorbells_;  // by offset
};

}  // namespace manaq::bus::vfio
