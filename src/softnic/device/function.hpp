#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "hw/doorbell.hpp"
#include "hw/registers.hpp"
#include "softnic/device/channel.hpp"
#include "softnic/engine/adapter.hpp"
#include "softnic/engine/pages.hpp"

namespace manaq::softnic {

// A MANA virtual function in software, as a bus sees it: registers, doorbells, DMA and interrupts.
// Any thread may use it, but one at a time for each doorbell page.
class Function : Immovable {
 public:
  static constexpr std::uint64_t kWindowOffset = sizeof(hw::Registers);
  static constexpr std::uint64_t kDoorbellsOffset = kPageBytes;
  static constexpr std::uint64_t kBarBytes = kDoorbellsOffset + kDoorbellPages * kPageBytes;

  struct Options {
    Traits traits;
    Threading threading;
    Interrupt interrupt;
    Clock clock = {};
    std::uint32_t seed = 0;  // of the QP numbers
    Random random = {};
    std::unique_ptr<Link> link = {};  // in place of the one that the configuration names
    // Called, with the function's lock, when `borrow_idle_engines` is needed again.
    std::function<void()> watch_engines = {};
    // The same for `serve`, when the Ethernet device's frames have found no room.
    std::function<void()> serve_soon = {};
  };

  Function(const Config& config, Options options);
  ~Function();

  [[nodiscard]] std::uint32_t read32(std::uint64_t offset) noexcept;
  void write32(std::uint64_t offset, std::uint32_t value) noexcept;

  // `page` is below kDoorbellPages.
  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
    if (offset == hw::kEqDoorbell || !pages_.ring(page, offset, value)) [[unlikely]]
      ring_slowly(page, offset, value);
    send_to_groups(page);
  }
  // Runs the page's engine for one turn.
  void poll(hw::DoorbellPageId page) noexcept {
    if (pages_.watches_memory(page)) [[unlikely]] {
      poll_and_offer(page);
    } else if (!pages_.poll(page) && pages_.is_borrowed(page)) [[unlikely]] {
      take_back(page);
    }
    send_to_groups(page);
  }

  // The page's thread has armed a CQ. False if the adapter's thread must take its engine.
  [[nodiscard]] bool let_owner_sleep(hw::DoorbellPageId page) noexcept {
    return pages_.let_owner_sleep(page);
  }
  // What then wakes it, or -1.
  [[nodiscard]] int wake_socket_of(hw::DoorbellPageId page);

  // For a thread of the adapter's own. `serve` runs all that no page's thread runs: with
  // Threading::single everything, and otherwise the engines that `borrow_idle_engines` has taken.
  // That takes those that have had too few polls since its last call, until their threads return,
  // and says whether any is left.
  Activity serve() noexcept;
  bool borrow_idle_engines(std::uint32_t least_polls) noexcept;
  // Takes a page's engine now: its thread is about to sleep.
  void borrow(hw::DoorbellPageId page) noexcept;
  // Has the next frame for `serve` make one of the port's `event_fds` readable, unless the link
  // needs polling. False if it has come.
  [[nodiscard]] bool let_adapter_sleep() noexcept;
  // As `Port::serve` and `Port::serve_requests`. `serve` includes the second.
  bool serve_port() noexcept;
  void serve_requests() noexcept;
  // A frame that has come by no ring, and through no queue of the link.
  void deliver(std::span<const std::byte> frame) noexcept;
  void halt(bool halts) noexcept { pages_.halt(halts); }
  [[nodiscard]] const Port& port() const noexcept { return adapter_.port; }

  // False if the range is not whole, free pages.
  [[nodiscard]] bool map(std::uint64_t address, std::span<std::byte> memory, DmaAccess access);
  // When this returns, the adapter no longer touches what was mapped there.
  void unmap(std::uint64_t address, std::uint64_t bytes);
  // As `Bus::relocate`. It allocates nothing, since an allocator may be the caller.
  void relocate(std::span<std::byte> pages, const std::function<std::byte*()>& move) noexcept;
  // Where to look for what is not mapped; null for nowhere. It needs Threading::single.
  void fall_back_on(RemoteMemory* remote) noexcept { adapter_.dma.fall_back_on(remote); }

  // Drops all that the driver has created. DMA mappings stay.
  void reset() noexcept;
  // An event of the host's, on the hardware channel. Without one, or without DMA, it is lost.
  void raise(hw::EqeType type, std::uint32_t value) noexcept;
  // Asks the driver to reset the function, as a host does before servicing it.
  void request_reset() noexcept;
  // Tells the driver of a change. While RDMA is suspended, no RDMA adapter can be created.
  void set_rdma_suspended(bool suspended) noexcept;

  // How much the driver holds, to find leaks by.
  struct Usage {
    std::size_t objects = 0;
    std::uint64_t mapped_pages = 0;
    friend bool operator==(const Usage&, const Usage&) = default;
  };
  [[nodiscard]] Usage usage();
  // Its counters and drops. Any thread may ask.
  void add_stats_to(Stats& total);

 private:
  // A datagram has completed, so the program may end before the adapter's thread would run.
  void send_to_groups(hw::DoorbellPageId page) noexcept {
    if (adapter_.multicast.take_sender(static_cast<QueueIndex>(page))) [[unlikely]]
      serve_groups();
  }
  [[gnu::cold, gnu::noinline]] void serve_groups() noexcept;
  [[gnu::cold]] void take_back(hw::DoorbellPageId page) noexcept;
  [[gnu::cold, gnu::noinline]] void poll_and_offer(hw::DoorbellPageId page) noexcept;
  void ring_slowly(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept;
  [[nodiscard]] bool serve_window(hw::WindowMessage message) noexcept;
  void drop_channel() noexcept;

  Interrupt interrupt_;
  std::function<void()> serve_soon_;
  Adapter adapter_;
  DoorbellPages pages_;
  std::mutex mutex_;  // for all but the data path
  hw::Window window_{};
  std::optional<Channel> channel_;
};

}  // namespace manaq::softnic
