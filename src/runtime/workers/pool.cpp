#include "runtime/workers/pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "runtime/workers/core.hpp"

namespace manaq {

void Buffer::refuse_part(std::size_t offset, std::size_t length) const {
  throw Error(std::errc::result_out_of_range,
              {.action = fmt::format("use {} bytes at offset {} of a buffer", length, offset),
               .cause = fmt::format("it has {} bytes", size_)});
}

Buffer Buffer::assign(std::span<const std::byte> source) const {
  Buffer filled = first(source.size());
  if (!source.empty()) std::memmove(data_, source.data(), source.size());
  return filled;
}

namespace workers {
namespace {

constexpr std::size_t kSmallestPiece = 64;  // no two share a cache line
constexpr std::size_t kLargestGrowth = std::size_t{256} << 20;

}  // namespace

detail::Ref<Pool> Pool::create(std::shared_ptr<const ProtectionDomain> domain,
                               std::size_t first_arena_bytes) {
  return detail::Ref(new Pool(std::move(domain), first_arena_bytes));
}

Pool::Pool(std::shared_ptr<const ProtectionDomain> domain, std::size_t first_arena_bytes)
    : domain_(std::move(domain)) {
  add_arena(first_arena_bytes);
}

void Pool::check_size(std::size_t bytes) {
  if (bytes <= kMaxBytes) return;
  fail_invalid({.action = fmt::format("make a buffer of {} bytes", bytes),
                .cause = "a buffer holds at most 2 GiB",
                .remedy = "register a MemoryRegion in Worker::domain(), and name its parts"});
}

Buffer Pool::whole(const MemoryRegion& region, detail::Block& owner) noexcept {
  owner.rkey = region.rkey();
  return {&owner, region.bytes(), region.lkey()};
}

Buffer Pool::take(std::size_t bytes) {
  check_size(bytes);
  const auto order =
      static_cast<std::uint32_t>(std::bit_width(std::max(bytes, kSmallestPiece) - 1));
  if (spare_[order] == nullptr) [[unlikely]]
    cut(order);
  Piece* piece = std::exchange(spare_[order], spare_[order]->next);
  ++users;
  return {piece, {piece->start, bytes}, piece->lkey};
}

void Pool::Piece::recycle() noexcept {
  Core::require_thread_of(pool->core);
  next = std::exchange(pool->spare_[order], this);
  if (--pool->users == 0) pool->recycle();
}

// A piece is aligned to its size, up to a page, as direct I/O needs.
void Pool::cut(std::uint32_t order) {
  const std::size_t bytes = std::size_t{1} << order;
  used_bytes_ = round_up(used_bytes_, std::min<std::size_t>(bytes, kPageBytes));
  if (used_bytes_ + bytes > arenas_.back().bytes().size())
    add_arena(std::max(bytes, std::min(registered_bytes_, kLargestGrowth)));
  Piece& piece = pieces_.emplace_back();
  piece.pool = this;
  piece.start = &arenas_.back().bytes()[used_bytes_];
  piece.lkey = arenas_.back().lkey();
  piece.order = order;
  used_bytes_ += bytes;
  spare_[order] = &piece;
}

void Pool::add_arena(std::size_t bytes) {
  arenas_.push_back(MemoryRegion::allocate(*domain_, bytes, IBV_ACCESS_LOCAL_WRITE));
  used_bytes_ = 0;
  registered_bytes_ += bytes;
}

}  // namespace workers
}  // namespace manaq
