#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/wqe.hpp"

namespace manaq::queues {

// The bytes of a work queue. A position counts bytes since RESET, modulo 2^32, and is masked on
// use. Nothing that is written here is larger than a unit, so nothing straddles the ring's end.
class WqeRing {
 public:
  explicit WqeRing(Ring ring) noexcept
      : base_(ring.memory.data()),
        mask_(static_cast<std::uint32_t>(ring.memory.size() - 1)),
        id_(ring.id) {}

  [[nodiscard]] hw::QueueId id() const noexcept { return id_; }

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
    static_assert(offsetof(ibv_sge, length) == 8 && offsetof(ibv_sge, lkey) == 12);
    const auto length_and_key = load<std::uint64_t>(bytes_of(sge).data() + 8);
    auto& words = at<std::array<std::uint64_t, 2>>(position);
    words[0] = sge.addr;
    words[1] = std::rotl(length_and_key, 32);
  }

  void write_list(std::uint32_t position, std::span<const ibv_sge> sges) const noexcept {
    for (const ibv_sge& sge : sges) {
      write_sge(position, sge);
      position += hw::kSgeBytes;
    }
  }

 private:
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
