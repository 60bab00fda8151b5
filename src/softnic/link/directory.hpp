#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/prefetch.hpp"
#include "hw/rnic_commands.hpp"

namespace manaq::softnic {

// Names an engine's queue of the port, and is the number of that engine's doorbell page.
using QueueIndex = std::uint8_t;

// Who must be woken for a queue's next frame.
enum class Sleeper : std::uint8_t {
  nobody,
  owner,    // the thread of the doorbell page
  adapter,  // the adapter's own thread
};

// What an adapter tells those who send to it. They can only read it. It starts as zeros.
struct Directory {
  static constexpr std::uint32_t kQpGroups = 32'768;
  static constexpr std::size_t kQueues = 256;
  static constexpr std::size_t kPorts = 65'536;

  // A sleeper in its two low bits, and above them a count of the sleeps, so that a sender wakes
  // each once.
  struct alignas(kCacheLineBytes) SleepWord : std::atomic<std::uint32_t> {
    static constexpr std::uint32_t kSleeperMask = 3;
  };

  [[nodiscard]] std::optional<QueueIndex> queue_of(std::uint32_t qp_number) const noexcept {
    const std::uint32_t group = qp_number / hw::kIdsPerQp;
    const std::uint8_t entry =
        group < kQpGroups ? owners[group].load(std::memory_order_relaxed) : 0;
    return entry != 0 ? std::optional(static_cast<QueueIndex>(entry - 1)) : std::nullopt;
  }
  void set_queue_of(std::uint32_t qp_number, std::optional<QueueIndex> queue) noexcept {
    owners[qp_number / hw::kIdsPerQp] = static_cast<std::uint8_t>(queue ? *queue + 1 : 0);
  }

  std::array<std::atomic<std::uint8_t>, kQpGroups> owners;
  std::array<SleepWord, kQueues> sleep_words;
  // A bit for each port that has a listener: for connections, and then for datagrams.
  using Ports = std::array<std::atomic<std::uint8_t>, 2 * kPorts / 8>;
  Ports first_listeners;
  Ports later_listeners;  // another process listened there before
};

}  // namespace manaq::softnic
