#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/bytes.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/wqe.hpp"

namespace manaq::queues {

using Slot = std::array<std::uint64_t, 2>;

inline void copy_sge(const ibv_sge& sge, Slot& slot) noexcept {
  static_assert(offsetof(ibv_sge, length) == 8 && offsetof(ibv_sge, lkey) == 12);
  const auto length_and_key = load<std::uint64_t>(bytes_of(sge).data() + 8);
  slot[0] = sge.addr;
  slot[1] = std::rotl(length_and_key, 32);
}

// The bytes of a work queue. A position counts bytes since RESET, modulo 2^32, and is masked on
// use. No part is larger than a unit, so none straddles the ring's end.
class WqeRing {
 public:
  explicit WqeRing(Ring ring) noexcept
      : base_(ring.memory.data()),
        mask_(static_cast<std::uint32_t>(ring.memory.size() - 1)),
        id_(ring.id) {}

  [[nodiscard]] hw::QueueId id() const noexcept { return id_; }

  [[nodiscard]] bool exists() const noexcept { return base_ != nullptr; }

  // Whether the bytes up to `end` can be written while the device still owns those from `start`.
  [[nodiscard]] bool holds(std::uint32_t start, std::uint32_t end) const noexcept {
    return end - start - 1 <= mask_;
  }

  template <class Part>
  [[nodiscard]] Part& at(std::uint32_t position) const noexcept {
    static_assert(sizeof(Part) <= hw::kUnitBytes);
    return *reinterpret_cast<Part*>(base_ + (position & mask_));
  }

  void write_sge(std::uint32_t position, const ibv_sge& sge) const noexcept {
    copy_sge(sge, at<Slot>(position));
  }

  // Copies what the SGEs name in this process.
  void write_data(std::uint32_t position, std::span<const ibv_sge> sges) const noexcept {
    for (const ibv_sge& sge : sges) {
      if (sge.length == 0) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs passes inline data so
      const auto* from = reinterpret_cast<const std::byte*>(sge.addr);
      const std::uint32_t before_end = std::min(sge.length, mask_ + 1 - (position & mask_));
      std::memcpy(base_ + (position & mask_), from, before_end);
      if (before_end != sge.length) std::memcpy(base_, from + before_end, sge.length - before_end);
      position += sge.length;
    }
  }

  void write_list(std::uint32_t position, std::span<const ibv_sge> sges) const noexcept {
    for (const ibv_sge& sge : sges) {
      write_sge(position, sge);
      position += hw::kSgeBytes;
    }
  }

 private:
  friend class Inspector;

  std::byte* base_;
  std::uint32_t mask_;
  hw::QueueId id_;
};

inline constexpr ibv_sge kDummySge{
    .addr = hw::kDummySge.address, .length = hw::kDummySge.length, .lkey = hw::kDummySge.key};

// The list to write for a request's SGEs.
[[nodiscard]] inline std::span<const ibv_sge> or_dummy(std::span<const ibv_sge> sges) noexcept {
  return sges.empty() ? std::span(&kDummySge, 1) : sges;
}

}  // namespace manaq::queues
