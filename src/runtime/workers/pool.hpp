#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/pinned.hpp"
#include "manaq/buffer.hpp"
#include "manaq/memory.hpp"

namespace manaq::workers {

class Core;

// A worker's buffers: blocks of 2^n bytes, cut from registered arenas and kept by size. It outlives
// its worker if a buffer does.
class Pool final : public detail::Counted, Pinned {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{1} << 31;

  static detail::Ref<Pool> create(std::shared_ptr<const ProtectionDomain> domain,
                                  std::size_t first_arena_bytes);
  // Throws Error if a buffer cannot be that large.
  static void check_size(std::size_t bytes);
  // All of a region, which `owner` keeps.
  [[nodiscard]] static Buffer whole(const MemoryRegion& region, detail::Block& owner) noexcept;

  [[nodiscard]] Buffer take(std::size_t bytes);
  [[nodiscard]] std::size_t in_use() const noexcept { return users - 1; }
  [[nodiscard]] std::size_t registered_bytes() const noexcept { return registered_bytes_; }

  void recycle() noexcept override { delete this; }

  Core* core = nullptr;  // while it has one

 private:
  struct Piece final : detail::Block {
    void recycle() noexcept override;

    Pool* pool = nullptr;
    Piece* next = nullptr;
    std::byte* start = nullptr;
    std::uint32_t lkey = 0;
    std::uint32_t order = 0;
  };

  Pool(std::shared_ptr<const ProtectionDomain> domain, std::size_t first_arena_bytes);
  ~Pool() = default;
  [[gnu::noinline]] void cut(std::uint32_t order);
  void add_arena(std::size_t bytes);

  std::array<Piece*, 32> spare_{};  // by order
  std::shared_ptr<const ProtectionDomain> domain_;
  std::vector<MemoryRegion> arenas_;
  std::size_t used_bytes_ = 0;  // of the newest arena
  std::size_t registered_bytes_ = 0;
  std::deque<Piece> pieces_;
};

}  // namespace manaq::workers
