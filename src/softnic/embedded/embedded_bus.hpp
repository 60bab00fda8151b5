#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/random.hpp"
#include "bus/address_allocator.hpp"
#include "bus/bus.hpp"
#include "manaq/config.hpp"
#include "softnic/embedded/progress_thread.hpp"
#include "softnic/engine/pages.hpp"
#include "softnic/link/link.hpp"
#include "softnic/traits.hpp"

namespace manaq::softnic {

class Function;

struct EmbeddedOptions {
  Clock clock = {};
  std::uint32_t seed = 0;  // of the QP numbers
  // Without it the adapter runs only inside posts and polls, so that a run can be repeated.
  bool progress_thread = true;
  Threading threading = Threading::per_page;
  Random random = {};
  std::unique_ptr<Link> link = {};  // in place of the one that the configuration names
};

// The software adapter in this process. A doorbell is a call into it, and it runs when a poll lends
// it the lcore. Like an IOMMU, the bus gives out addresses of its own, and nothing else is reached.
class EmbeddedBus : public bus::Bus {
 public:
  EmbeddedBus(const Config& config, const Traits& traits, EmbeddedOptions options = {});
  ~EmbeddedBus() override;

  [[nodiscard]] Function& function() const noexcept { return *function_; }

  [[nodiscard]] std::uint64_t bar_bytes() const noexcept override;
  [[nodiscard]] std::uint32_t read32(std::uint64_t offset) noexcept override;
  void write32(std::uint64_t offset, std::uint32_t value) noexcept override;
  [[nodiscard]] bus::DoorbellPage doorbell_page(std::uint64_t offset) override;
  [[nodiscard]] bus::Pages allocate(std::size_t bytes) override;
  [[nodiscard]] std::unique_ptr<bus::DmaMapping> map(std::span<std::byte> pages,
                                                     bus::DmaAccess access) override;
  void relocate(std::span<std::byte> pages,
                const std::function<std::byte*()>& move) noexcept override;
  [[nodiscard]] std::uint32_t vectors() const noexcept override { return kVectors; }
  [[nodiscard]] const EventFd& interrupt(std::uint32_t vector) override {
    return interrupts_.at(vector);
  }
  void reset() noexcept override;
  [[nodiscard]] bool is_reliable() const noexcept override { return true; }
  [[nodiscard]] int poll_request(std::uint64_t page_offset) override;
  [[nodiscard]] std::optional<std::uint32_t> link_mtu() const noexcept override;
  [[nodiscard]] bus::LocalLink* local_link() noexcept override;

 protected:
  // For pages that are known to be there.
  [[nodiscard]] std::unique_ptr<bus::DmaMapping> map_unchecked(std::span<std::byte> pages,
                                                               bus::DmaAccess access);

 private:
  class Mapping;

  [[nodiscard]] bus::EmbeddedPage& page_at(std::uint64_t offset);

  std::array<EventFd, kVectors> interrupts_;
  bus::AddressAllocator addresses_;
  std::atomic<std::size_t> mappings_ = 0;
  std::mutex huge_page_mutex_;
  bus::Pages huge_page_;  // what is left of it
  ProgressThread::Signals signals_;
  std::unique_ptr<Function> function_;
  std::optional<ProgressThread> progress_;
  std::vector<bus::EmbeddedPage> pages_;
};

}  // namespace manaq::softnic
