// How a list of segments becomes the data of commands, each of which has one address and one key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "manaq/nvmf_initiator.hpp"
#include "nvmf/host/queue.hpp"

namespace manaq::nvmf::host {

// Exposed memory that stands in for memory that is not lent: a slot for each command.
class Staging {
 public:
  static constexpr std::uint32_t kSlotBytes = 64 << 10;
  static constexpr std::uint32_t kMaxSlots = 128;
  enum class Slot : std::uint16_t {};

  [[nodiscard]] bool is_open() const noexcept { return memory_.size() != 0; }
  Task<> open(Worker& worker, std::uint32_t slots);

  [[nodiscard]] bool has_room() const noexcept { return !free_.empty(); }
  [[nodiscard]] Slot take() noexcept {
    const Slot slot = free_.back();
    free_.pop_back();
    return slot;
  }
  void give_back(Slot slot) noexcept { free_.push_back(slot); }
  [[nodiscard]] Buffer buffer(Slot slot, std::uint32_t bytes) const {
    return memory_.part(std::size_t{raw(slot)} * kSlotBytes, bytes);
  }

 private:
  Buffer memory_;
  std::vector<Slot> free_;
};

// A place in a list of segments. No call may go beyond the list's end.
class Cursor {
 public:
  struct Run {
    std::uint32_t bytes = 0;
    bool is_staged = false;
  };

  Cursor() = default;
  explicit Cursor(const Segment* first) noexcept : segment_(first) {}

  // The whole blocks from here, up to `most` bytes, that one command takes.
  [[nodiscard]] Run next_run(std::uint32_t most, std::uint32_t block_bytes) noexcept;
  void advance(std::size_t bytes) noexcept { offset_ += bytes; }

  // For a run that is not staged.
  void send(Queue& queue, const Command& command, std::uint32_t bytes);
  // For one that is.
  void gather(std::span<std::byte> into) const noexcept;
  void scatter(std::span<const std::byte> from) const noexcept;

 private:
  // Moves on to the segment that has the next byte, and returns the rest of that.
  std::span<std::byte> rest() noexcept;

  const Segment* segment_ = nullptr;
  std::size_t offset_ = 0;
};

}  // namespace manaq::nvmf::host
