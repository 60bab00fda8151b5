// Reads, changes and flushes.
#include "nvmf/nbd/disk.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace manaq::nbd {
namespace {

// The initiator serves its requests in order, so a longer one would hold up other clients.
constexpr std::uint64_t kMostZeroesAtOnce = 16 << 20;

std::uint64_t block_below(std::uint64_t offset, std::uint64_t block) noexcept {
  return offset / block * block;
}
std::uint64_t block_above(std::uint64_t offset, std::uint64_t block) noexcept {
  return block_below(offset + block - 1, block);
}

}  // namespace

Window Disk::window(std::uint64_t offset, std::size_t length) const {
  const std::uint64_t begin = block_below(offset, block_bytes());
  return {begin, Bytes(block_above(offset + length, block_bytes()) - begin), offset - begin,
          length};
}

// It takes no lock: a write of other bytes of its blocks leaves the ones that it wants as they are.
Task<> Disk::read(const Window& into) {
  for (;;) {
    const bool is_current = co_await fetch(into.offset, into.blocks.view());
    if (is_current) co_return;
    co_await restore();
  }
}

// False if the target may have answered without writes that it has lost.
Task<bool> Disk::fetch(std::uint64_t offset, std::span<std::byte> into) {
  const std::uint64_t restored = losses_restored_;
  const nvmf::Segment segment(into);
  co_await initiator_.readv(info_.id, offset, std::span(&segment, 1));
  if (losses() == restored) co_return true;
  co_return losses_restored_ == restored && !unflushed_.overlaps(offset, offset + into.size());
}

Task<> Disk::write(const Window& from, bool fua) {
  return change({Extent::Kind::data, from.offset, from.blocks.size(), from.blocks}, fua,
                from.length != from.blocks.size() ? &from : nullptr);
}

Task<> Disk::write_zeroes(std::uint64_t offset, std::uint64_t length, bool fua) {
  for (const std::uint64_t end = offset + length; offset < end; offset += length) {
    length = block_below(std::min(end - offset, kMostZeroesAtOnce), block_bytes());
    if (length != 0 && offset % block_bytes() == 0) {
      const Extent zeroes{Extent::Kind::zeroes, offset, length};
      co_await change(zeroes, fua);
      continue;
    }
    length = std::min(end, block_above(offset + 1, block_bytes())) - offset;
    const Window edge = window(offset, length);
    std::ranges::fill(edge.blocks.view(), std::byte{});
    co_await write(edge, fua);
  }
}

Task<> Disk::trim(std::uint64_t offset, std::uint64_t length, bool fua) {
  const std::uint64_t begin = block_above(offset, block_bytes());
  const std::uint64_t end = block_below(offset + length, block_bytes());
  if (begin >= end) co_return;
  const Extent trimmed{Extent::Kind::trimmed, begin, end - begin};
  co_await change(trimmed, false);
  if (fua) co_await flush();  // NVMe's deallocation has no FUA
}

// Changes of one block take turns. Otherwise one that reads the rest of the block first could undo
// another, and the record could have them in another order than the disk.
Task<> Disk::change(Extent extent, bool fua, const Window* partial) {
  while (unflushed_.bytes() >= options_.most_unflushed) co_await flush();
  for (;;) {
    {
      const RangeLock::Claim claim(lock_, extent.offset, extent.end());
      while (!claim.is_granted()) co_await lock_.released();
      bool is_whole = partial == nullptr;
      if (!is_whole) is_whole = co_await fill_edges(*partial);
      if (is_whole) {
        co_await send(extent, fua);
        const bool was_empty = unflushed_.empty();
        // After a loss it is kept, so that a read under way sees that it may have the lost blocks.
        unflushed_.add(
            extent, (fua || !initiator_.subsystem().write_cache) && losses() == losses_restored_);
        if (was_empty != unflushed_.empty() || unflushed_.bytes() >= options_.most_unflushed / 2)
          has_work_.notify_all();
        co_return;
      }
    }
    co_await restore();
  }
}

// Gives the window the bytes around its payload. False if they may be out of date.
Task<bool> Disk::fill_edges(const Window& window) {
  const std::span<std::byte> blocks = window.blocks.view();
  const std::size_t trail = blocks.size() - window.lead - window.length;
  std::vector<std::byte> block(block_bytes());
  if (window.lead != 0) {
    const bool is_current = co_await fetch(window.offset, block);
    if (!is_current) co_return false;
    std::ranges::copy(std::span(block).first(window.lead), blocks.begin());
  }
  if (trail != 0 && (window.lead == 0 || blocks.size() != block.size())) {
    const bool is_current = co_await fetch(window.offset + blocks.size() - block.size(), block);
    if (!is_current) co_return false;
  }
  std::ranges::copy(std::span(block).last(trail), blocks.last(trail).begin());
  co_return true;
}

Task<> Disk::send(Extent extent, bool fua) {
  const nvmf::WriteOptions how{.fua = fua};
  if (extent.kind == Extent::Kind::data) {
    const nvmf::Segment segment(extent.data.view());
    co_await initiator_.writev(info_.id, extent.offset, std::span(&segment, 1), how);
    co_return;
  }
  // A target need not have either command.
  try {
    Task<> command = extent.kind == Extent::Kind::zeroes
                         ? initiator_.write_zeroes(info_.id, extent.offset, extent.length, how)
                         : initiator_.deallocate(info_.id, extent.offset, extent.length);
    co_await command;
    co_return;
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_not_supported) throw;
  }
  if (extent.kind == Extent::Kind::zeroes) co_await send_zeroes_as_data(extent, fua);
}

Task<> Disk::send_zeroes_as_data(Extent extent, bool fua) {
  const std::vector<std::byte> block(block_bytes());
  const std::vector list(extent.length / block.size(), nvmf::Segment::read_only(block));
  co_await initiator_.writev(info_.id, extent.offset, list, {.fua = fua});
}

// Sends the unflushed changes again, if the target may have lost them.
Task<> Disk::restore() {
  if (losses() == losses_restored_) co_return;
  const RangeLock::Claim claim(lock_, 0, std::numeric_limits<std::uint64_t>::max());
  while (!claim.is_granted()) co_await lock_.released();
  const std::uint64_t known = losses();
  if (known == losses_restored_) co_return;
  std::exception_ptr failure;
  const std::vector<Extent> extents = unflushed_.extents();
  std::size_t next = 0;
  const std::size_t depth =
      std::min<std::size_t>(initiator_.subsystem().queue_depth, extents.size());
  std::vector<Task<>> sends;
  sends.reserve(depth);
  while (sends.size() < depth) sends.push_back(send_in_turn(extents, next, failure));
  co_await all(std::move(sends));
  if (failure) std::rethrow_exception(failure);
  losses_restored_ = known;
  if (!extents.empty())
    log(fmt::format("the target may have lost {} unflushed changes; sent again", extents.size()));
}

Task<> Disk::send_in_turn(const std::vector<Extent>& extents, std::size_t& next,
                          std::exception_ptr& failure) {
  try {
    while (next < extents.size() && !failure) co_await send(extents[next++], false);
  } catch (const Error&) {
    failure = std::current_exception();
  }
}

// One at a time: of two that overlap, Linux may tell only one of a failure.
Task<> Disk::flush() {
  const RangeLock::Claim claim(flush_lock_, 0, 1);
  while (!claim.is_granted()) co_await flush_lock_.released();
  for (;;) {
    co_await restore();
    const std::uint64_t restored = losses_restored_;
    const Unflushed::Mark mark = unflushed_.mark();
    try {
      co_await initiator_.flush(info_.id);
    } catch (const Error& error) {
      if (error.code() == std::errc::state_not_recoverable) continue;
      // Linux drops the pages that it could not write, and lets the next sync succeed.
      ++failed_flushes_;
      throw;
    }
    if (losses() != restored) continue;
    unflushed_.forget_through(mark);
    co_return;
  }
}

}  // namespace manaq::nbd
