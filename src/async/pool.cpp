#include "async/pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "async/reactor.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"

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

namespace async {
namespace {

constexpr std::size_t kSmallestPiece = 64;  // no two share a cache line
// One piece in use keeps its whole arena, so arenas are small. Each takes one of the device's
// regions, so they grow with a large pool.
constexpr std::size_t kUsualGrowth = std::size_t{4} << 20;
constexpr std::size_t kGrowthDivisor = 64;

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
  owner.keys = &keys_of(region);
  owner.is_exposed = true;
  return {&owner, region.bytes()};
}

Buffer Pool::take(std::size_t bytes) {
  check_size(bytes);
  const auto order =
      static_cast<std::uint32_t>(std::bit_width(std::max(bytes, kSmallestPiece) - 1));
  if (spare_[order] == nullptr) [[unlikely]]
    cut(order);
  Piece* piece = std::exchange(spare_[order], spare_[order]->next);
  ++users;
  ++piece->arena->takes;
  return {piece, {piece->start, bytes}};
}

void Pool::Piece::recycle() noexcept {
  Reactor::require_thread_of(pool->reactor);
  next = std::exchange(pool->spare_[order], this);
  ++arena->returns;
  if (--pool->users == 0) pool->recycle();
}

// A piece is aligned to its size, up to a page, as direct I/O needs.
void Pool::cut(std::uint32_t order) {
  const std::size_t bytes = std::size_t{1} << order;
  std::size_t offset = round_up(arenas_.back().cut_bytes, std::min<std::size_t>(bytes, kPageBytes));
  if (offset + bytes > arenas_.back().region.bytes().size()) {
    if (reactor != nullptr && !has_grown()) reactor->trim_pool_later();
    add_arena(std::max({bytes, std::min(registered_bytes_, kUsualGrowth),
                        std::bit_floor(registered_bytes_ / kGrowthDivisor)}));
    offset = 0;
  }
  Arena& arena = arenas_.back();
  Piece& piece = arena.pieces.emplace_back();
  piece.pool = this;
  piece.arena = &arena;
  piece.start = &arena.region.bytes()[offset];
  piece.keys = &keys_of(arena.region);
  piece.order = order;
  arena.cut_bytes = offset + bytes;
  spare_[order] = &piece;
}

void Pool::add_arena(std::size_t bytes) {
  arenas_.push_back({MemoryRegion::allocate(*domain_, bytes, IBV_ACCESS_LOCAL_WRITE)});
  registered_bytes_ += bytes;
}

std::vector<MemoryRegion> Pool::take_unused_arenas() {
  const auto is_unused = [this](const Arena& arena) {
    return arena.takes == arena.returns_at_last_look && &arena != &arenas_.front();
  };
  std::vector<MemoryRegion> regions;
  if (const auto count = std::ranges::count_if(arenas_, is_unused); count != 0) {
    regions.reserve(count);
    for (Piece*& first : spare_) {
      for (Piece** link = &first; *link != nullptr;) {
        if (is_unused(*(*link)->arena)) {
          *link = (*link)->next;
        } else {
          link = &(*link)->next;
        }
      }
    }
    for (Arena& arena : arenas_) {
      if (!is_unused(arena)) continue;
      registered_bytes_ -= arena.region.bytes().size();
      regions.push_back(std::move(arena.region));
    }
    arenas_.remove_if(is_unused);
  }
  for (Arena& arena : arenas_) arena.returns_at_last_look = arena.returns;
  return regions;
}

}  // namespace async
}  // namespace manaq
