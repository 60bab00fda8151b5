#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/prefetch.hpp"
#include "bus/local_link.hpp"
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

template <std::size_t Count>
class AtomicBits {
 public:
  [[nodiscard]] bool has(std::size_t bit) const noexcept {
    return bit < Count && (bytes_[bit / 8] & mask_of(bit)) != 0;
  }
  void set(std::size_t bit) noexcept { bytes_[bit / 8] |= mask_of(bit); }
  void clear(std::size_t bit) noexcept {
    bytes_[bit / 8] &= static_cast<std::uint8_t>(~mask_of(bit));
  }

 private:
  static std::uint8_t mask_of(std::size_t bit) noexcept {
    return static_cast<std::uint8_t>(1U << bit % 8);
  }

  std::array<std::atomic<std::uint8_t>, (Count + 7) / 8> bytes_;
};

// What an adapter tells those who send to it. They can only read it. It starts as zeros.
struct Directory {
  static constexpr std::uint32_t kQpGroups = 32'768;
  static constexpr std::size_t kQueues = 256;
  static constexpr std::size_t kPorts = 65'536;
  // Processes that share their addresses share out the QP numbers, in blocks. The first is
  // nobody's. Each has a hop limit of its own, from 64 up.
  static constexpr std::uint32_t kBlocks = 192;
  static constexpr std::uint32_t kQpNumbersPerBlock = 512;

  [[nodiscard]] static std::uint32_t block_of(std::uint32_t qp_number) noexcept {
    return qp_number / kQpNumbersPerBlock;
  }
  [[nodiscard]] static std::size_t bit_of(bus::LocalLink::Port port) noexcept {
    return (port.for_datagrams ? kPorts : 0) + port.number;
  }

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
  AtomicBits<2 * kPorts> first_listeners;
  AtomicBits<2 * kPorts> later_listeners;  // another process listened there before
  AtomicBits<kBlocks> blocks;
  std::atomic<std::uint8_t> number;  // of its process, on the local link
};

}  // namespace manaq::softnic
