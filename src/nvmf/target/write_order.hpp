#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

#include "base/immovable.hpp"
#include "manaq/waiting.hpp"

namespace manaq::nvmf::target {

// Orders the writes that one host sends to a subsystem on several paths, for all workers.
//
// A host that gives up a path closes its end, repeats its writes on another, and then sends newer
// ones. The first tries may still be anywhere, and nothing marks a repeat. So:
//
// - A write waits for the overlapping ones that came before it on other paths. That covers a first
//   try that the target has, whether it waits for its data or is with the store.
// - A write that comes after an overlapping one of another path may be a first try that the network
//   has delayed. It runs only if its host answers on its queue after that other write has come.
class WriteOrder : Immovable {
 public:
  // Writes are numbered from 1, as they come.
  using Number = std::uint64_t;

  struct Write {
    std::uint32_t namespace_id = 0;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint16_t path = 0;  // its controller
    // Called on any thread when it no longer has to wait.
    const std::function<void()>* wake = nullptr;
  };

  // A write's place, from `enter` until `leave`.
  class Claim : detail::ListNode {
   public:
    [[nodiscard]] bool is_entered() const noexcept { return number_ != 0; }
    [[nodiscard]] Number number() const noexcept { return number_; }
    [[nodiscard]] bool must_wait() const noexcept { return blockers_ != 0; }

   private:
    friend class WriteOrder;

    Write write_;
    Number number_ = 0;
    std::atomic<std::uint32_t> blockers_ = 0;
    bool blocks_others_ = false;
  };

  // Returns the latest write of another path that it may overlap, or 0.
  [[nodiscard]] Number enter(Claim& claim, const Write& write);
  void leave(Claim& claim);

 private:
  static constexpr std::uint64_t kGrainBytes = 4096;
  static constexpr std::uint64_t kStamps = 4096;

  // The last writes to some grains. Grains that share one cost a needless round trip at worst.
  struct Stamp {
    Number last = 0;
    Number last_of_others = 0;  // of another path than `path`
    std::uint16_t path = 0;     // of `last`
  };

  [[nodiscard]] Number stamp(const Write& write, Number number) noexcept;

  std::mutex mutex_;
  Number last_ = 0;
  detail::ListNode claims_;  // the oldest first
  std::array<Stamp, kStamps> stamps_{};
};

}  // namespace manaq::nvmf::target
