#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/buffer.hpp"
#include "manaq/memory.hpp"

namespace manaq::async {

class Reactor;

// A worker's buffers: blocks of 2^n bytes, cut from registered arenas and kept by size. It outlives
// its worker if a buffer does.
class Pool final : public detail::Counted, Immovable {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{1} << 31;

  static detail::Ref<Pool> create(std::shared_ptr<const ProtectionDomain> domain,
                                  std::size_t first_arena_bytes);
  // Throws Error if a buffer cannot be that large.
  static void check_size(std::size_t bytes);
  // All of a region, which `owner` keeps.
  [[nodiscard]] static Buffer whole(const MemoryRegion& region, detail::Block& owner) noexcept;

  [[nodiscard]] static bool is_only_user(const Buffer& buffer) noexcept {
    return buffer.block_.get() != nullptr && buffer.block_->users == 1;
  }
  // As `empty = buffer.first(bytes)`, with nothing to release. A device may name any length.
  static void share_start(Buffer& empty, const Buffer& buffer, std::uint32_t bytes) noexcept {
    std::construct_at(&empty, buffer);
    empty.size_ = std::min(bytes, buffer.size_);
  }

  [[nodiscard]] Buffer take(std::size_t bytes);
  [[nodiscard]] std::size_t in_use() const noexcept { return users - 1; }
  [[nodiscard]] std::size_t registered_bytes() const noexcept { return registered_bytes_; }
  [[nodiscard]] bool has_grown() const noexcept { return arenas_.size() > 1; }
  // Gives up the arenas that nobody has used since the last call. The first always stays.
  [[nodiscard]] std::vector<MemoryRegion> take_unused_arenas();

  void recycle() noexcept override { delete this; }

  Reactor* reactor = nullptr;  // while it has one

 private:
  struct Arena;
  struct Piece final : detail::Block {
    void recycle() noexcept override;

    Pool* pool = nullptr;
    Arena* arena = nullptr;
    Piece* next = nullptr;
    std::byte* start = nullptr;
    std::uint32_t order = 0;
  };
  struct Arena {
    MemoryRegion region;
    std::size_t cut_bytes = 0;
    std::deque<Piece> pieces = {};
    std::uint64_t takes = 0;
    std::uint64_t returns = 0;
    std::uint64_t returns_at_last_look = 0;
  };

  Pool(std::shared_ptr<const ProtectionDomain> domain, std::size_t first_arena_bytes);
  ~Pool() = default;
  [[gnu::noinline]] void cut(std::uint32_t order);
  void add_arena(std::size_t bytes);

  std::array<Piece*, 32> spare_{};  // by order
  std::shared_ptr<const ProtectionDomain> domain_;
  std::list<Arena> arenas_;
  std::size_t registered_bytes_ = 0;
};

}  // namespace manaq::async
