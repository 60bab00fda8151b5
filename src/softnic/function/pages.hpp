#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/pinned.hpp"
#include "hw/messages.hpp"
#include "softnic/roce/adapter.hpp"
#include "softnic/roce/engine.hpp"

namespace manaq::softnic {

// Which thread runs the adapter's data path.
enum class Threading : std::uint8_t {
  per_page,  // the one that rings or polls a doorbell page: each page has its own engine
  single,    // one for all: the pages share an engine
};

// The doorbell pages, and the engines behind them. Page 0 is the hardware channel's.
class DoorbellPages : Pinned {
 public:
  static constexpr hw::DoorbellPageId kChannelPage{0};

  DoorbellPages(Adapter& adapter, Threading threading) noexcept : adapter_(adapter), threading_(threading) {}

  // The data path: one thread at a time for each page.
  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
    const Turns::Turn turn(adapter_.turns, raw(page));
    if (Engine* engine = running(page)) engine->ring(page, offset, value);
  }
  void poll(hw::DoorbellPageId page) noexcept {
    const Turns::Turn turn(adapter_.turns, raw(page));
    if (Engine* engine = running(page)) engine->poll();
  }

  // The rest is for commands, and throws Refusal.
  [[nodiscard]] hw::DoorbellPageId allocate();
  void free(hw::DoorbellPageId page);
  void require_allocated(hw::DoorbellPageId page) const;
  [[nodiscard]] std::uint32_t allocated() const noexcept;

  // The page's engine, which starts when it is first needed. The page cannot be freed while anyone
  // holds what this returns.
  [[nodiscard]] std::shared_ptr<Engine> engine_of(hw::DoorbellPageId page);

  // When this returns, no engine runs until it is asked for again.
  void stop_all() noexcept;
  void free_all() noexcept;

  // Of all engines, past and present.
  void add_tallies_to(Tally& total) const noexcept;

 private:
  struct Page {
    bool allocated = false;
    std::shared_ptr<Engine> engine;  // counts this page's users; `owned_` has the engine
  };

  [[nodiscard]] Engine* running(hw::DoorbellPageId page) const noexcept {
    return running_[raw(page)].load(std::memory_order_acquire);
  }
  void retire(std::unique_ptr<Engine>& engine) noexcept;

  Adapter& adapter_;
  Threading threading_;
  std::array<std::atomic<Engine*>, kDoorbellPages> running_{};
  std::array<Page, kDoorbellPages> pages_;
  std::array<std::unique_ptr<Engine>, kDoorbellPages> owned_;
  std::uint32_t engines_ = 0;
  Tally retired_;
};

}  // namespace manaq::softnic
