#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "manaq/worker.hpp"

namespace manaq::smcr {

enum class Layout : std::uint8_t {
  short_only,   // version 1, which has no long message
  shared_tail,  // two SGEs: 44 bytes of its own, then half of one buffer that all share
  full_size,    // one SGE
};

// The memory of a link's receives, which are posted and complete in the order of their slots.
class Receives {
 public:
  static constexpr std::uint32_t kCount = 64;

  Receives(Worker& worker, Layout layout);

  [[nodiscard]] std::uint32_t sges() const noexcept { return shared_.size() != 0 ? 2 : 1; }
  [[nodiscard]] std::size_t bytes() const noexcept { return slots_.size() + shared_.size(); }
  [[nodiscard]] std::uint32_t unposted() const noexcept { return kCount - (posted_ - taken_); }
  Operation post(Connection& link);

  // These are about the oldest message: its first 44 bytes, and a copy of all. There is none if a
  // later long message has overwritten it, which takes a peer that does not await its answers.
  [[nodiscard]] const std::byte* start() const noexcept { return slot(taken_); }
  [[nodiscard]] std::optional<std::vector<std::byte>> whole(std::size_t bytes) const;
  void pop() noexcept { *slot(taken_++) = {}; }

 private:
  [[nodiscard]] std::byte* slot(std::uint32_t count) const noexcept {
    return &slots_.bytes()[count % kCount * stride_];
  }

  std::size_t stride_;
  Buffer slots_;
  Buffer shared_;
  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
};

}  // namespace manaq::smcr
