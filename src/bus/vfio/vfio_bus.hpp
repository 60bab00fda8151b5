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
// Other threads may use it during and after a reset, when blank memory stands in for the doorbells.
class VfioBus final : public Bus {
 public:
  // The function must have these ids. The kernel resets it when it is opened. Throws Error.
  VfioBus(std::string_view address, PciIds ids);
  ~VfioBus() override;

  [[nodiscard]] std::uint64_t bar_bytes() const noexcept override { return bar_.bytes; }
  [[nodiscard]] std::uint32_t read32(std::uint64_t offset) noexcept override;
  void write32(std::uint64_t offset, std::uint32_t value) noexcept override;
  [[nodiscard]] DoorbellPage doorbell_page(std::uint64_t offset) override;

  [[nodiscard]] Pages allocate(std::size_t bytes) override;
  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override;

  [[nodiscard]] std::uint32_t vectors() const noexcept override {
    return static_cast<std::uint32_t>(interrupts_.size());
  }
  [[nodiscard]] const EventFd& interrupt(std::uint32_t vector) override {
    return interrupts_.at(vector);
  }

  void reset() noexcept override;
  // The kernel asks for the function when it is unbound or unplugged, and waits until it has it.
  [[nodiscard]] const EventFd* removal() const noexcept override { return &removal_; }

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
  void route_removal();
  void require_open(const std::string& action) const;

  std::string address_;
  Group group_;
  std::unique_ptr<Dma> dma_;
  std::vector<EventFd> interrupts_;
  EventFd removal_;
  Descriptor device_;  // closed by a reset
  Region config_;
  Region bar_;
  std::uint16_t command_;                     // as it was at first
  std::mutex mutex_;                          // for `device_` and `doorbells_`
  std::map<std::uint64_t, Pages> doorbells_;  // by offset
};

}  // namespace manaq::bus::vfio
