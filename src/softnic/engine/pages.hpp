#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "hw/messages.hpp"
#include "softnic/engine/adapter.hpp"
#include "softnic/engine/engine.hpp"

namespace manaq::softnic {

// Which thread runs the adapter's data path.
enum class Threading : std::uint8_t {
  per_page,  // the one that rings or polls a doorbell page: each page has its own engine
  single,    // one for all: the pages share the default engine
};

// The doorbell pages, and the engines behind them. Page 0 is the hardware channel's.
//
// A page's thread reaches its engine with no lock. To borrow an engine, the holder of the
// function's lock takes that way away; the page's thread then has to take the lock to get it back.
// An engine outlasts its page's use, since peers may go on sending to it.
class DoorbellPages final : Port::Engines {
 public:
  static constexpr hw::DoorbellPageId kChannelPage{0};

  // `watch` is called when an owner starts to use its engine, and `borrow_idle` had found none that
  // did.
  DoorbellPages(Adapter& adapter, Threading threading, std::function<void()> watch);
  virtual ~DoorbellPages() = default;

  // The data path: one thread at a time for each page. False if the page has no engine to run.
  [[nodiscard]] bool ring(hw::DoorbellPageId page, std::uint32_t offset,
                          std::uint64_t value) noexcept {
    const Rcu::ReadSection section(adapter_.rcu, raw(page));
    Engine* engine = running(page);
    if (engine != nullptr) engine->ring(page, offset, value);
    return engine != nullptr;
  }
  [[nodiscard]] bool poll(hw::DoorbellPageId page) noexcept {
    const Rcu::ReadSection section(adapter_.rcu, raw(page));
    Engine* engine = running(page);
    if (engine != nullptr) engine->poll();
    std::atomic<std::uint32_t>& polls = pages_[raw(page)].polls;
    polls.store(polls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return engine != nullptr;
  }
  // As `Engine::let_owner_sleep`.
  [[nodiscard]] bool let_owner_sleep(hw::DoorbellPageId page) noexcept {
    const Rcu::ReadSection section(adapter_.rcu, raw(page));
    Engine* engine = running(page);
    return engine != nullptr && engine->let_owner_sleep();
  }
  [[nodiscard]] bool is_borrowed(hw::DoorbellPageId page) const noexcept {
    return pages_[raw(page)].borrowed;
  }
  // Whether its thread has lately waited for a WRITE, and made no call until that had come.
  [[nodiscard]] bool watches_memory(hw::DoorbellPageId page) const noexcept {
    return pages_[raw(page)].offers_left.load(std::memory_order_relaxed) != 0;
  }

  // All else needs the function's lock.

  // Keeps the page's thread out of its engine for one scope: a command may come from any thread.
  class Hold : manaq::Immovable {
   public:
    Hold(DoorbellPages& pages, hw::DoorbellPageId page) noexcept;
    ~Hold();

   private:
    DoorbellPages& pages_;
    hw::DoorbellPageId page_;
    bool taken_;
  };

  class HoldAll : manaq::Immovable {
   public:
    explicit HoldAll(DoorbellPages& pages) noexcept;
    ~HoldAll();

   private:
    DoorbellPages& pages_;
    std::bitset<kDoorbellPages> taken_;
  };

  // Returns whether any owner still has its engine.
  bool borrow_idle(std::uint32_t least_polls) noexcept;
  // From the page's own thread.
  void borrow_own(hw::DoorbellPageId page) noexcept;
  void take_back(hw::DoorbellPageId page) noexcept;
  // The same for a post or a poll.
  void resume(hw::DoorbellPageId page) noexcept;
  // The poll that has made the offer may go on to arm a PSN. False if there is no offer.
  [[nodiscard]] bool ring_offered(hw::DoorbellPageId page, std::uint32_t offset,
                                  std::uint64_t value) noexcept;
  // Polls for a thread that watches its memory. A packet may be the last that it polls for, so
  // after one this waits a little for a WRITE. Failing that, the next frame wakes the adapter's
  // thread. False if that must be woken now.
  [[nodiscard]] bool poll_and_offer(hw::DoorbellPageId page) noexcept;
  // While it may not touch memory, it still answers the link, and drops the frames. Only where one
  // thread runs all.
  void halt(bool halts) noexcept { is_halted_ = halts; }
  [[nodiscard]] bool is_halted() const noexcept { return is_halted_; }
  // These two are about the engines that no page's thread has.
  Activity serve() noexcept;
  [[nodiscard]] bool let_adapter_sleep() noexcept;
  // Copies the waiting multicast frames to their members, and sends those that are ours.
  void serve_groups() noexcept override;
  // Sends the Ethernet device's frames.
  [[nodiscard]] PacketWriter& host_writer() noexcept {
    return default_engine_.scheduler().writer();
  }

  // These throw CommandError.
  [[nodiscard]] hw::DoorbellPageId allocate();
  void free(hw::DoorbellPageId page);
  void require_allocated(hw::DoorbellPageId page) const;
  // The page's engine, which starts when it is first needed. The page cannot be freed while anyone
  // holds what this returns.
  [[nodiscard]] std::shared_ptr<Engine> engine_of(hw::DoorbellPageId page);

  [[nodiscard]] std::uint32_t allocated() const noexcept;
  // When this returns, no page's thread runs an engine until it is asked for again.
  void stop_all() noexcept;
  void free_all() noexcept;
  // Keeps all threads out of their engines for as long as it takes to run `change` and to have the
  // engines follow the adapter's capture and faults.
  void rewire(const std::function<void()>& change);
  void add_stats_to(Stats& total) noexcept;

 private:
  struct alignas(64) Page {
    std::atomic<Engine*> running = nullptr;
    std::atomic<bool> borrowed = false;
    bool allocated = false;
    std::atomic<std::uint32_t> polls = 0;       // a doorbell alone receives nothing
    std::optional<std::uint32_t> polls_seen;    // at the last look
    std::atomic<std::uint8_t> offers_left = 0;  // of its engine, that may yet be in vain
    std::uint16_t waits_left = 0;               // for a WRITE, in place of an offer
    bool is_offered = false;                    // and no WRITE has come since
    bool was_written = false;                   // while it was borrowed, and no SEND has followed
    std::unique_ptr<Engine> own_engine;
    std::shared_ptr<Engine> users;  // owns nothing: it only counts
  };

  struct Arrivals {
    explicit Arrivals(Engine& engine) noexcept;

    std::uint64_t packets;
    std::uint64_t sends;
    std::uint64_t writes;
  };

  [[nodiscard]] Engine* running(hw::DoorbellPageId page) const noexcept {
    return pages_[raw(page)].running.load(std::memory_order_acquire);
  }
  void pause(const std::function<void()>& change) override;
  void drain() noexcept override;
  void hurry() noexcept override;
  void give_up_on(PeerId peer) noexcept override;
  void deliver(std::span<const std::byte> frame) noexcept override;
  template <class Visit>
  void for_each_engine(Visit visit);
  template <class Visit>
  void for_each_served_page(Visit visit);
  // Whether one has come since `before`.
  [[nodiscard]] bool wait_for_write(hw::DoorbellPageId page, const Arrivals& before) noexcept;
  static Activity serve(Page& page) noexcept;
  void hand_to_owner(Page& page, Engine& engine) noexcept;
  static void stop(Page& page) noexcept;
  void clear(Page& page) noexcept;

  Adapter& adapter_;
  Threading threading_;
  bool is_halted_ = false;
  std::array<Page, kDoorbellPages> pages_;
  std::vector<std::uint32_t> with_own_engine_;
  // It takes the frames that are for no queue pair, and polls the link while no other engine does.
  Engine default_engine_;
  std::function<void()> watch_;
  bool is_watched_ = false;
};

}  // namespace manaq::softnic
